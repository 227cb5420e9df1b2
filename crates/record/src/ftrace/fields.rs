//! An event's `key=value` fields.

use std::str::FromStr;

use anyhow::{Context, Result};
use gputrace_ebpf::record::Fence;

/// Only for values without spaces or commas, so not for a task's name.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a str);

impl<'a> Fields<'a> {
    pub fn find(self, key: &str) -> Option<&'a str> {
        (self.0.split([' ', ','])).find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn text(self, key: &str) -> Result<&'a str> {
        (self.find(key).filter(|value| !value.is_empty()))
            .with_context(|| format!("it has no `{key}=`"))
    }

    pub fn number<T: FromStr>(self, key: &str) -> Result<T> {
        number(key, self.text(key)?)
    }

    pub fn address(self, key: &str) -> Result<u64> {
        let text = self.text(key)?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16)
            .ok()
            .with_context(|| format!("its `{key}` is not an address"))
    }

    /// Two numbers with a colon between them.
    pub fn pair(self, key: &str) -> Result<(u64, u64)> {
        let text = self.text(key)?;
        let (first, second) = text.split_once(':').unwrap_or((text, ""));
        Ok((number(key, first)?, number(key, second)?))
    }

    /// `fence=CONTEXT:SEQNO`, as from Linux 6.17 on.
    pub fn fence(self) -> Result<Fence> {
        let (context, seqno) = self.pair("fence")?;
        Ok(Fence { context, seqno })
    }

    /// A fence whose two numbers are fields of their own.
    pub fn fence_from(self, context: &str, seqno: &str) -> Result<Fence> {
        Ok(Fence {
            context: self.number(context)?,
            seqno: self.number(seqno)?,
        })
    }
}

pub fn number<T: FromStr>(key: &str, text: &str) -> Result<T> {
    (text.parse().ok()).with_context(|| format!("its `{key}` is not a number in range"))
}
