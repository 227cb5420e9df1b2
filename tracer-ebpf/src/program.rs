//! The names of the programs in the object.

macro_rules! programs {
    ($($variant:ident = $name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Program { $($variant),* }

        impl Program {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The function's name in the object.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($name)),* }
            }
        }
    };
}

programs! {
    Fork = on_fork,
    Exec = on_exec,
    Rename = on_rename,
    Exit = on_exit,
    Free = on_free,
    HotplugStep = on_hotplug_step,
    Switch = on_switch,
    Waking = on_waking,
    Loopback = on_loopback,
    WakingNew = on_waking_new,
    Resume = on_resume,
    ResumeProbe = on_resume_probe,
    Census = take_census,
    CensusWithStacks = take_census_with_stacks,
    Sample = on_sample,
    NameAddress = name_address,
    CountRunnable = count_runnable,
    Function = on_function,
    Present = on_present,
    PresentReturn = on_present_return,
    VulkanQueue = on_vulkan_queue,
    SocketSend = on_socket_send,
    SocketSent = on_socket_sent,
    SocketRead = on_socket_read,
    Call = on_call,
    NewCode = on_new_code,
    FlipRequest = on_flip_request,
    FlipDone = on_flip_done,
    Vblank = on_vblank,
    PlaneFramebuffer = on_plane_framebuffer,
    BufferPoll = on_buffer_poll,
    SyncobjEventfd = on_syncobj_eventfd,
    CounterSwitch = on_counter_switch,
    CounterTick = on_counter_tick,
    SubmitCall = on_submit_call,
    FenceSignal = on_fence_signal,
    JobQueue = on_job_queue,
    JobQueueAgain = on_job_queue_again,
    JobDependency = on_job_dependency,
    JobRun = on_job_run,
    JobDone = on_job_done,
    AmdgpuUserJob = on_amdgpu_user_job,
    XeUserJob = on_xe_user_job,
    I915Add = on_i915_add,
    I915AddAgain = on_i915_add_again,
    I915Await = on_i915_await,
    I915Submit = on_i915_submit,
    I915Interrupt = on_i915_interrupt,
    I915Signal = on_i915_signal,
    I915Retire = on_i915_retire,
    BufferMoving = on_buffer_moving,
    AmdgpuCreate = on_amdgpu_create,
    AmdgpuMove = on_amdgpu_move,
    I915Create = on_i915_create,
    XeCreate = on_xe_create,
    XeMove = on_xe_move,
    JobTimer = on_job_timer,
    ResetReturn = on_reset_return,
    AmdgpuInterrupt = on_amdgpu_interrupt,
    AmdgpuRegister = on_amdgpu_register,
    AmdgpuTimeout = on_amdgpu_timeout,
    AmdgpuReset = on_amdgpu_reset,
    I915Guilty = on_i915_guilty,
    I915EngineReset = on_i915_engine_reset,
    I915Reset = on_i915_reset,
    XeFault = on_xe_fault,
    XeMemoryError = on_xe_memory_error,
    XeTimeout = on_xe_timeout,
    XeEngineReset = on_xe_engine_reset,
    XeReset = on_xe_reset,
    KfdCall = on_kfd_call,
    KfdReturn = on_kfd_return,
    MarkerWrite = on_marker_write,
    VirtioEmit = on_virtio_emit,
    VirtioSignal = on_virtio_signal,
    FenceWaitBegin = on_fence_wait_begin,
    FenceWaitEnd = on_fence_wait_end,
    FenceCallback = on_fence_callback,
    FenceCallbackReturn = on_fence_callback_return,
}
