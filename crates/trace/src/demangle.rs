//! C++ and Rust names as their source has them, and as people can read them.

use std::fmt::{self, Write};
use std::ops::Range;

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
    guarded(|| Some(unguarded(name))).unwrap_or_else(|| capped(name))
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
        return capped(name);
    }
    text.0.into()
}

/// Cuts text from a file to the length that a name may have.
pub fn capped(text: &str) -> Text {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()
}

/// A function's name without its arguments, and with its templates folded: `Mesh<…>::draw`. The
/// names of other languages stay as they are.
pub fn shortened(text: &str) -> Text {
    capped(&shortened_around(text, &[]))
}

/// As [`shortened`], but the words at these byte positions stay.
pub(crate) fn shortened_around(name: &str, kept: &[usize]) -> String {
    let (mut short, mut at) = (String::new(), 0);
    // Brackets hold arguments only where they follow a name, unlike those of `<module>` or `(*T)`.
    let mut follows_name = false;
    while let Some(next) = name[at..].chars().next() {
        let rest = &name[at..];
        if let Some(length) = operator(name, at) {
            short += rest[..length].trim_end();
            (at, follows_name) = (at + length, true);
        } else if let Some(tag) = rest.strip_prefix("[abi:") {
            at = name.len() - tag.split_once(']').map_or(0, |(_, after)| after.len());
        } else if rest.starts_with(" [clone ") {
            let end = at + rest.find(']').map_or(rest.len(), |end| end + 1);
            if kept.iter().any(|kept| (at..end).contains(kept)) {
                short += &name[at..end];
            }
            at = end;
        } else if next == '<' && (follows_name || is_turbofish(name, at)) {
            let end = closing(name, at);
            let words = words_at(name, at + 1..end, kept);
            short.extend(["<", words.as_deref().unwrap_or("…"), ">"]);
            (at, follows_name) = (name.len().min(end + 1), true);
        } else if next == '(' && follows_name {
            let end = closing(name, at);
            let after = name.len().min(end + 1);
            let qualifiers = after..after + qualifiers(&name[after..]);
            let is_qualified = kept.iter().any(|at| qualifiers.contains(at));
            let words = words_at(name, at + 1..end, kept);
            if words.is_some() || is_qualified {
                let folded = if end == at + 1 { "" } else { "…" };
                short.extend(["(", words.as_deref().unwrap_or(folded), ")"]);
            }
            if is_qualified {
                short += &name[qualifiers.clone()];
            }
            (at, follows_name) = (qualifiers.end, false);
        } else {
            short.push(next);
            (at, follows_name) = (at + next.len_utf8(), is_word(next));
        }
    }
    short
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The length of an operator's name at this position, if it has brackets that open or close nothing.
fn operator(name: &str, at: usize) -> Option<usize> {
    const SIGNS: [&str; 12] = [
        "<=>", "<<=", ">>=", "->*", "()", "[]", "<<", ">>", "<=", ">=", "->", "<",
    ];
    let rest = name[at..].strip_prefix("operator")?;
    let rest = Some(rest).filter(|_| !name[..at].ends_with(is_word))?;
    let rest = (SIGNS.iter().find_map(|sign| rest.strip_prefix(sign)))
        .or_else(|| rest.strip_prefix(|sign| ">=!+-*/%&|^~".contains(sign)))?;
    let rest = rest.trim_start_matches(['=', '+', '-', '&', '|']);
    Some(name.len() - at - rest.len() + usize::from(rest.starts_with(" <")))
}

/// Whether `::<` begins a Rust function's type arguments, and not a scope.
fn is_turbofish(name: &str, at: usize) -> bool {
    let scopes = ["<impl ", "<lambda", "<module>", "<unnamed"];
    name[..at].ends_with("::") && !scopes.iter().any(|scope| name[at..].starts_with(scope))
}

/// Where the bracket at `open` closes, or the end of a name that was cut before that.
fn closing(name: &str, open: usize) -> usize {
    let (mut round, mut angle, mut skip_to) = (0usize, 0usize, 0);
    for (at, letter) in name[open..].char_indices().map(|(at, c)| (open + at, c)) {
        match letter {
            _ if at < skip_to => continue,
            'o' => skip_to = at + operator(name, at).unwrap_or(0),
            '(' => round += 1,
            ')' => round = round.saturating_sub(1),
            // Inside parentheses these may compare.
            '<' if round == 0 => angle += 1,
            '>' if round == 0 && !name[..at].ends_with('-') => angle = angle.saturating_sub(1),
            _ => {}
        }
        if round + angle == 0 {
            return at;
        }
    }
    name.len()
}

/// The length of what may follow a method's arguments.
fn qualifiers(text: &str) -> usize {
    let words = [" const", " volatile", " &&", " &"];
    let rest = (words.iter()).fold(text, |rest, word| rest.strip_prefix(word).unwrap_or(rest));
    text.len() - rest.len()
}

/// The words at those of the positions that are `inside` brackets, with an ellipsis for the rest.
fn words_at(name: &str, inside: Range<usize>, positions: &[usize]) -> Option<String> {
    let (mut words, mut done) = (None::<String>, inside.start);
    for &at in positions {
        if !(done..=inside.end).contains(&at) {
            continue;
        }
        let start = done + name[done..at].trim_end_matches(is_word).len();
        let rest = name[at..inside.end].trim_start_matches(|letter| !is_word(letter));
        let words = words.get_or_insert_default();
        words.extend((start > done).then_some('…'));
        done = inside.end - rest.trim_start_matches(is_word).len();
        *words += &name[start..done];
    }
    words.map(|words| words + if done < inside.end { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::shortened;

    #[test]
    fn arguments_go_and_templates_fold() {
        let cases = "
            engine::Mesh<float>::draw(int) const => engine::Mesh<…>::draw
            std::map<int, std::pair<A, B> >::operator[](int const&) => std::map<…>::operator[]
            (anonymous namespace)::load[abi:cxx11](void (*)(int)) => (anonymous namespace)::load
            run(int)::{lambda(int)#2}::operator()(int) const => run::{lambda#2}::operator()
            std::operator<< <std::char_traits<char> >(std::ostream&) => std::operator<<<…>
            Ptr<T>::operator->() const && => Ptr<…>::operator->
            Big::operator+=(Big const&) [clone .cold] => Big::operator+=
            sort<&(operator<(A, A)), ((1)>(2))>(A*) => sort<…>
            operator new(unsigned long) => operator new
            cut<std::vector<int, std::alloc => cut<…>
            <alloc::vec::Vec<T, A> as core::ops::Drop>::drop => <alloc::vec::Vec<…> as core::ops::Drop>::drop
            core::ptr::drop_in_place::<Box<dyn Fn() -> u8>> => core::ptr::drop_in_place::<…>
            core::slice::<impl [T]>::sort::{{closure}} => core::slice::<impl [T]>::sort::{{closure}}";
        for line in cases.trim().lines() {
            let (whole, short) = line.trim().split_once(" => ").unwrap();
            assert_eq!(&*shortened(whole), short);
        }
    }

    #[test]
    fn other_names_stay() {
        for name in [
            "<module>",
            "train.<locals>.<lambda>",
            "main.(*Server).Run",
            "libfoo.so+0x1a2b0",
            "[cut: no unwind information]",
        ] {
            assert_eq!(&*shortened(name), name);
        }
    }
}
