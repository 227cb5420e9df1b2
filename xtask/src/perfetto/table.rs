//! The result of a query.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Cells convert to integers, `f64` and `String`, or to an `Option` of one where they may be NULL.
/// This is for tests: an accessor that meets another type or shape panics and names the query.
#[derive(Clone, Debug)]
pub struct Table {
    sql: String,
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
}

impl Table {
    pub(super) fn parse(sql: &str, json: &str) -> serde_json::Result<Self> {
        let (columns, rows) = serde_json::from_str(json)?;
        Ok(Self {
            sql: sql.to_owned(),
            columns,
            rows,
        })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Every row, as a tuple or as a struct whose fields are in the order of the columns.
    #[track_caller]
    pub fn rows<T: DeserializeOwned>(&self) -> Vec<T> {
        self.convert(self.rows.clone().into())
    }

    /// The only row, as in [`Table::rows`].
    #[track_caller]
    pub fn row<T: DeserializeOwned>(&self) -> T {
        self.convert(self.only_row().into())
    }

    /// The only cell.
    #[track_caller]
    pub fn scalar<T: DeserializeOwned>(&self) -> T {
        self.row::<(T,)>().0
    }

    /// Every cell of one column.
    #[track_caller]
    pub fn column<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let Some(index) = self.columns.iter().position(|column| column == name) else {
            panic!("no column {name} in: {}", self.sql);
        };
        self.convert(self.rows.iter().map(|row| row[index].clone()).collect())
    }

    #[track_caller]
    fn only_row(&self) -> &[Value] {
        assert!(
            self.len() == 1,
            "{} rows, not one, from: {}",
            self.len(),
            self.sql
        );
        &self.rows[0]
    }

    #[track_caller]
    fn convert<T: DeserializeOwned>(&self, value: Value) -> T {
        match serde_json::from_value(value) {
            Ok(converted) => converted,
            Err(error) => panic!("{error} in the result of: {}", self.sql),
        }
    }
}

/// Tab-separated, header first. Control characters are escaped, so that a trace's names stay text.
impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header: Vec<String> = self.columns.iter().map(|name| escape(name)).collect();
        writeln!(formatter, "{}", header.join("\t"))?;
        for row in &self.rows {
            let cells: Vec<String> = row
                .iter()
                .map(|cell| match cell {
                    Value::Null => "NULL".to_owned(),
                    Value::String(text) => escape(text),
                    number => number.to_string(),
                })
                .collect();
            writeln!(formatter, "{}", cells.join("\t"))?;
        }
        Ok(())
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() || character == '\\' {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
