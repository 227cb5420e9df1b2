//! C++ and Rust names as their source has them.

use std::fmt::{self, Write};

use crate::guarded;
use crate::timeline::Text;

/// A short mangled name can stand for an enormous one.
const MAX_NAME_BYTES: usize = 4096;

struct Capped(String);

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = MAX_NAME_BYTES - self.0.len();
        self.0 += &text[..text.floor_char_boundary(room)];
        if text.len() <= room {
            Ok(())
        } else {
            Err(fmt::Error)
        }
    }
}

/// Any other text is only cut to length.
pub fn demangle(name: &str) -> Text {
    guarded(|| Some(unguarded(name))).unwrap_or_else(|| shortened(name))
}

fn unguarded(name: &str) -> Text {
    let mut text = Capped(String::new());
    let result = if let Ok(rust) = rustc_demangle::try_demangle(name) {
        write!(text, "{rust:#}")
    } else if name.starts_with("_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
    {
        symbol.structured_demangle(
            &mut text,
            &cpp_demangle::DemangleOptions::new().no_return_type(),
        )
    } else {
        Err(fmt::Error)
    };
    if result.is_err() && text.0.len() < MAX_NAME_BYTES / 2 {
        return shortened(name);
    }
    text.0.into()
}

pub fn shortened(text: &str) -> Text {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()
}
