//! The option that makes steps frames, which `report` and `why` share.

use gputrace_analysis::compute::steps::Steps;

#[derive(clap::Args)]
#[group(skip)]
pub struct FrameScope {
    /// Each scope, ROCTX range or probed call of this name is a frame [default: PyTorch's steps]
    #[arg(long, value_name = "GLOB", value_parser = Steps::pattern)]
    frame_scope: Option<glob::Pattern>,
}

impl FrameScope {
    pub fn is_given(&self) -> bool {
        self.frame_scope.is_some()
    }

    pub fn steps(&self) -> Steps {
        Steps::new(self.frame_scope.clone())
    }
}
