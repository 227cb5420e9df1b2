//! Which functions and static probes the command line asks for.

use std::path::Path;
use std::str::FromStr;

use glob::Pattern;
use gputrace_ebpf::call::WORDS;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Time each call of the functions whose demangled names match, in one library or in any
    #[arg(long = "probe", value_name = "GLOB[@LIBRARY]")]
    pub functions: Vec<Wanted>,
    /// Record a static probe with its arguments; argN is read as a string
    #[arg(long, value_name = "PROVIDER:NAME[:argN][@LIBRARY]")]
    pub usdt: Vec<WantedStatic>,
    /// Drop a probed function once a process calls it more often in one second
    #[arg(long, value_name = "CALLS", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    pub probe_limit: u32,
}

impl Options {
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.usdt.is_empty()
    }

    /// What asks another gputrace for the same.
    pub fn arguments(&self) -> Vec<String> {
        let functions = (self.functions.iter()).map(|wanted| format!("--probe={}", wanted.text));
        let statics = (self.usdt.iter()).map(|probe| format!("--usdt={}", probe.wanted.text));
        let limit = format!("--probe-limit={}", self.probe_limit);
        functions.chain(statics).chain([limit]).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Wanted {
    /// As it was typed.
    pub text: String,
    name: Pattern,
    library: Option<Pattern>,
}

/// `**` is a pointer to a pointer here, and means nothing special.
fn pattern(text: &str) -> Result<Pattern, String> {
    let mut characters: Vec<char> = text.replace("[]", "[[][]]").chars().collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    let glob = String::from_iter(characters);
    match glob.trim() {
        "" => Err("a name is missing; give one such as 'deflate*@libz'".into()),
        glob => Pattern::new(glob).map_err(|error| format!("{}; [[] stands for [", error.msg)),
    }
}

impl FromStr for Wanted {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let library = |library: &str| match std::fs::canonicalize(library) {
            Ok(path) if library.contains('/') => pattern(&Pattern::escape(&path.to_string_lossy())),
            _ => pattern(library),
        };
        let (name, library) = match text.split_once('@') {
            Some((name, file)) => (name, Some(library(file)?)),
            None => (text, None),
        };
        Ok(Self {
            text: text.into(),
            name: pattern(name)?,
            library,
        })
    }
}

impl Wanted {
    /// By its path, or by its name up to any dot, with or without `lib`.
    pub fn is_in(&self, file: &Path) -> bool {
        let Some(library) = &self.library else {
            return true;
        };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let stems = name.match_indices('.').map(|(dot, _)| &name[..dot]);
        let is_named = |stem: &str| {
            library.matches(stem) || stem.strip_prefix("lib").is_some_and(|s| library.matches(s))
        };
        stems.chain([&*name]).any(is_named)
            || (library.as_str().contains('/') && library.matches_path(file))
    }

    /// With or without its parameters, and whatever copy of it the compiler has made.
    pub fn matches(&self, name: &str) -> bool {
        let whole = name.split(" [clone ").next().unwrap_or(name);
        let c_name = whole.split('.').next().unwrap_or(whole);
        [name, whole, c_name, without_parameters(whole)]
            .iter()
            .any(|form| self.name.matches(form))
    }
}

fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    for (index, character) in name.rmatch_indices(['(', ')']) {
        depth += if character == ")" { 1 } else { -1 };
        if depth == 0 && !name[index..].contains(")::") {
            return &name[..index];
        }
    }
    name
}

#[derive(Clone, Debug)]
pub struct WantedStatic {
    pub wanted: Wanted,
    /// The argument that points to a string.
    pub text: Option<usize>,
}

impl FromStr for WantedStatic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (probe, library) = text.split_at(text.find('@').unwrap_or(text.len()));
        let number = |argument: &str| {
            let number = argument.strip_prefix("arg").and_then(|n| n.parse().ok());
            (number.filter(|&number| number < WORDS))
                .ok_or(format!("name the string as arg0 to arg{}", WORDS - 1))
        };
        let (provider, name, string) = match probe.split(':').collect::<Vec<_>>()[..] {
            [provider, name] => (provider, name, None),
            [provider, name, argument] => (provider, name, Some(number(argument)?)),
            _ => ("", "", None),
        };
        if provider.is_empty() || name.is_empty() {
            return Err("give PROVIDER:NAME, as `readelf -n FILE` lists them".into());
        }
        let wanted = Wanted {
            text: text.into(),
            ..format!("{provider}:{name}{library}").parse()?
        };
        Ok(Self {
            wanted,
            text: string,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_named_with_or_without_its_parameters() {
        let matches = |glob: &str, name| glob.parse::<Wanted>().unwrap().matches(name);
        assert!(matches("A::draw", "A::draw(void (*)(int), char**) const"));
        assert!(matches("run(char**)", "run(char**) [clone .isra.0]"));
        assert!(matches("A::operator[]", "A::operator[](int)"));
        assert!(matches("A::operator()", "A::operator()(int)"));
        assert!(matches("*::step", "(anonymous namespace)::step(int)"));
        assert!(matches("parse", "parse.constprop.0"));
        assert!(!matches("A::draw", "A::draw()::$_0::run"));
        assert!(!matches("draw", "A::draw(int)"));
    }

    #[test]
    fn a_library_is_named_up_to_any_dot() {
        let file = Path::new("/nowhere/libz.so.1.2.13");
        let is_in = |library| {
            format!("f@{library}")
                .parse::<Wanted>()
                .unwrap()
                .is_in(file)
        };
        let right = ["z", "libz", "libz.so.1", "lib?.so.1.2.13", "/nowhere/*"];
        assert!(right.into_iter().all(is_in));
        assert!(
            !["li", "libzstd", "libz.so.2", "/usr/*", "no*"]
                .into_iter()
                .any(is_in)
        );
    }

    #[test]
    fn what_is_malformed_is_refused() {
        for text in ["", "@libz", "f@", "f[", " "] {
            assert!(text.parse::<Wanted>().is_err(), "{text}");
        }
        for text in ["python", ":x", "a:", "a:b:c", "a:b:arg10", "a:b:arg0:arg1"] {
            assert!(text.parse::<WantedStatic>().is_err(), "{text}");
        }
    }
}
