//! The kernel's symbols. They are read once, when first needed, as the kernel is slow to list them.

use std::sync::OnceLock;

pub struct Kallsyms {
    names: String,
    /// By address: it, and where its name is in `names`.
    symbols: Vec<(u64, u32, u32)>,
}

impl Kallsyms {
    pub fn get() -> &'static Self {
        static TABLE: OnceLock<Kallsyms> = OnceLock::new();
        TABLE.get_or_init(|| {
            Self::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
        })
    }

    fn parse(listing: &str) -> Self {
        let mut table = Self {
            names: String::new(),
            symbols: Vec::new(),
        };
        for line in listing.lines() {
            let mut words = line.split_ascii_whitespace();
            let address = words
                .next()
                .and_then(|address| u64::from_str_radix(address, 16).ok());
            // The padding before each function has a symbol of its own.
            if let (Some(address), Some(name)) = (
                address,
                words.nth(1).filter(|name| !name.starts_with("__pfx_")),
            ) {
                let start = table.names.len() as u32;
                table.names += name;
                table
                    .symbols
                    .push((address, start, table.names.len() as u32));
            }
        }
        table.symbols.sort_by_key(|symbol| symbol.0);
        table
    }

    fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        self.symbols
            .iter()
            .map(|&(address, start, end)| (address, &self.names[start as usize..end as usize]))
    }

    /// `None` also when the kernel hides addresses.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.iter()
            .find(|symbol| symbol.1 == name)
            .map(|symbol| symbol.0)
            .filter(|&address| address != 0)
    }

    /// The function's symbol, which has a suffix such as `.isra.0` if the compiler specialised it.
    pub fn entry_of(&self, function: &str) -> Option<&str> {
        self.iter().map(|symbol| symbol.1).find(|name| {
            name.strip_prefix(function).is_some_and(|suffix| {
                suffix.is_empty() || (suffix.starts_with('.') && !suffix.contains(".cold"))
            })
        })
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        /// Further than this from any symbol is code that was loaded after the list was read.
        const MAX_FUNCTION_BYTES: u64 = 1 << 17;
        let index = self
            .symbols
            .partition_point(|symbol| symbol.0 <= address)
            .checked_sub(1)?;
        let (first, start, end) = self.symbols[index];
        (address - first < MAX_FUNCTION_BYTES).then(|| &self.names[start as usize..end as usize])
    }
}
