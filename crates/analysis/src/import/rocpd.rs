//! rocprofv3's default output: an SQLite database in version 3 of the rocpd schema.
//!
//! Each profiled process has its own tables, whose names end in its UUID. Only these are read, and
//! none of the views, as a view is code that the file's author chose.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gputrace_trace::{Pid, Text, ThreadId, Tid, WorkKind};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags, Row as Cells};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use super::MAX_ROWS;
use super::kinds::Foreign;
use super::rows::{self, Agent, AgentId, Call, Row, Shape, Shared, Sizes, Work};
use super::rows::{checked_task, checked_time};
use super::run::{Form, Run};

const MAX_CELL_BYTES: i32 = 16 << 20;
const PROCESSES: &str = "rocpd_info_process";
/// The tables that take long to read.
const LARGE: [&str; 4] = ["kernel_dispatch", "memory_copy", "region", "pmc_event"];

/// Takes the number of rows that were read, and that of all.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

struct Database<'a> {
    connection: Connection,
    tables: FxHashSet<String>,
    progress: Progress<'a>,
    /// As `progress` takes them.
    rows: std::cell::Cell<(u64, u64)>,
}

/// One process's tables.
#[derive(Clone, Copy)]
struct Tables<'a> {
    database: &'a Database<'a>,
    uuid: &'a str,
}

/// A small table, by its rows' ids.
struct Lookup<T>(&'static str, FxHashMap<i64, T>);

impl<T> Lookup<T> {
    fn get(&self, cells: &Cells, column: usize) -> Result<&T> {
        let id = cells.get(column)?;
        (self.1.get(&id)).with_context(|| format!("rocpd_{} has no row {id}", self.0))
    }
}

/// The part of an agent's `extdata` that gives its PCI slot.
#[derive(Deserialize)]
struct Slot {
    domain: u32,
    location_id: u32,
}

/// The part of an event's `extdata` that gives a range's or a mark's text.
#[derive(Deserialize)]
struct Message {
    message: String,
}

pub fn read(path: &Path, progress: Progress) -> Result<Vec<Run>> {
    // SQLite takes a relative path that begins with `file:` as a URI.
    let path = std::path::absolute(path)?;
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_CELL_BYTES)?;
    let list = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0";
    let tables = (connection.prepare(list))
        .and_then(|mut query| query.query_map([], |cells| cells.get(0))?.collect())
        .context("the database is damaged or cut short; copy or write it again")?;
    let database = Database {
        connection,
        tables,
        progress,
        rows: Default::default(),
    };
    let names = || database.tables.iter();
    let mut uuids = Vec::from_iter(names().filter_map(|name| name.strip_prefix(PROCESSES)));
    uuids.sort_unstable();
    if uuids.is_empty() {
        let has = |prefix| names().any(|name| name.starts_with(prefix));
        bail!(Foreign(if has("CUPTI_ACTIVITY") {
            "an export of Nsight Systems"
        } else if has("rocpd_op") {
            "a database of rocmProfileData (rpd)"
        } else {
            "an SQLite database without rocpd's tables"
        }));
    }
    let processes = uuids.into_iter().map(|uuid| Tables {
        database: &database,
        uuid,
    });
    let counts = processes
        .clone()
        .flat_map(|tables| LARGE.map(|table| tables.count(table)));
    database.rows.set((0, counts.sum::<Result<u64>>()?));
    processes.map(Tables::into_run).collect()
}

/// A program may give its ranges names that are not UTF-8.
fn text(cells: &Cells, column: usize) -> Result<String> {
    let bytes = cells.get_ref(column)?.as_bytes_or_null()?;
    Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into())
}

fn number(cells: &Cells, column: usize) -> Result<u64> {
    let number: i64 = cells.get(column)?;
    (number.try_into().ok()).with_context(|| format!("{number} is no time or id"))
}

impl Tables<'_> {
    /// Quoted for SQL.
    fn name(self, table: &str) -> Result<String> {
        let name = format!("rocpd_{table}{}", self.uuid);
        ensure!(
            self.database.tables.contains(&name),
            "the table rocpd_{table} is missing"
        );
        Ok(format!("\"{}\"", name.replace('"', "\"\"")))
    }

    fn count(self, table: &str) -> Result<u64> {
        let Ok(name) = self.name(table) else {
            return Ok(0);
        };
        let query = format!("SELECT count(*) FROM {name}");
        let count: i64 = (self.database.connection).query_row(&query, [], |cells| cells.get(0))?;
        Ok(count as u64)
    }

    /// Each row has its id and then `columns`, in which the table is `t`, and its event `e`.
    fn each(
        self,
        table: &str,
        columns: &str,
        mut take: impl FnMut(&Cells) -> Result<()>,
    ) -> Result<()> {
        let mut query = format!("SELECT t.id, {columns} FROM {} t", self.name(table)?);
        if columns.contains(" e.") {
            query += &format!(
                " LEFT JOIN {} e ON e.rowid = t.event_id",
                self.name("event")?
            );
        }
        let mut query = self.database.connection.prepare(&query).map_err(|error| {
            let cause = error.to_string();
            anyhow::anyhow!(
                "rocpd_{table} is not as in version 3 of the schema ({}); import the files of \
                 `rocpd convert --output-format csv`",
                cause.split(" in SELECT").next().unwrap_or_default()
            )
        })?;
        let (mut found, mut count) = (query.query([])?, 0);
        let (before, all) = self.database.rows.get();
        let is_large = LARGE.contains(&table);
        while let Some(cells) = found
            .next()
            .with_context(|| format!("rocpd_{table} is damaged"))?
        {
            count += 1;
            ensure!(
                count <= MAX_ROWS as u64,
                "rocpd_{table} has over {MAX_ROWS} rows"
            );
            take(cells).with_context(|| format!("row {count} of rocpd_{table}"))?;
            if is_large && count % 4096 == 0 {
                (self.database.progress)(before + count, all);
            }
        }
        (self.database.rows).set((before + if is_large { count } else { 0 }, all));
        Ok(())
    }

    fn lookup<T>(
        self,
        table: &'static str,
        columns: &str,
        mut read: impl FnMut(&Cells) -> Result<T>,
    ) -> Result<Lookup<T>> {
        let mut rows = FxHashMap::default();
        self.each(table, columns, |cells| {
            rows.insert(cells.get(0)?, read(cells)?);
            Ok(())
        })?;
        Ok(Lookup(table, rows))
    }

    fn into_run(self) -> Result<Run> {
        let pids = self.lookup("info_process", "pid", |cells| {
            checked_task(cells.get(1)?).map(Pid)
        })?;
        let mut run = Run::new(
            Form::Database,
            pids.1.values().copied().min().unwrap_or_default(),
        );
        let hosts = self.lookup("info_node", "hostname", |cells| text(cells, 1))?;
        run.host = hosts.1.into_values().min();
        let mut reader = Reader {
            threads: self.lookup("info_thread", "pid, tid", |cells| {
                Ok(ThreadId {
                    pid: *pids.get(cells, 1)?,
                    tid: Tid(checked_task(cells.get(2)?)?),
                })
            })?,
            strings: self.lookup("string", "string", |cells| text(cells, 1))?,
            agents: self.agents(&mut run)?,
            shared: Shared::default(),
            tables: self,
            run,
        };
        reader.dispatches()?;
        reader.copies()?;
        reader.calls()?;
        if self.count("memory_allocate")? > 0 {
            reader.run.unused.push("allocations");
        }
        Ok(reader.run)
    }

    fn agents(self, run: &mut Run) -> Result<Lookup<AgentId>> {
        let columns = "type, absolute_index, logical_index, product_name, name, extdata";
        self.lookup("info_agent", columns, |cells| {
            let (node, logical_node) = (cells.get(2)?, cells.get(3)?);
            let (product, chip) = (text(cells, 4)?, text(cells, 5)?);
            let slot = serde_json::from_str::<Slot>(&text(cells, 6)?).ok();
            let is_gpu = text(cells, 1)? == "GPU";
            let gpu = |slot: Slot| Agent::gpu([slot.domain, slot.location_id], [&product, &chip]);
            run.add(Row::Agent(Agent {
                node,
                logical_node,
                device: slot.filter(|_| is_gpu).map(gpu),
            }));
            Ok(AgentId::Node(logical_node))
        })
    }
}

/// A record's correlation id is its event's `stack_id`; the column of that name is the user's own.
struct Reader<'a> {
    tables: Tables<'a>,
    threads: Lookup<ThreadId>,
    strings: Lookup<String>,
    agents: Lookup<AgentId>,
    shared: Shared,
    run: Run,
}

impl Reader<'_> {
    /// The sums of each event's counters.
    fn counters(&mut self) -> Result<FxHashMap<i64, Vec<(Text, f64)>>> {
        let mut sums: FxHashMap<_, Vec<_>> = FxHashMap::default();
        if self.tables.count("pmc_event")? == 0 {
            return Ok(sums);
        }
        let names = (self.tables).lookup("info_pmc", "name", |cells| {
            Ok(self.shared.name(&text(cells, 1)?))
        })?;
        // A streamed counter has a `sample_id`, a column that early versions lack.
        let probe = format!(
            "SELECT t.sample_id FROM {} t",
            self.tables.name("pmc_event")?
        );
        let columns = match self.tables.database.connection.prepare(&probe) {
            Ok(_) => "event_id, pmc_id, value, sample_id",
            Err(_) => "event_id, pmc_id, value, NULL",
        };
        let mut is_streamed = false;
        self.tables.each("pmc_event", columns, |cells| {
            if cells.get::<_, Option<i64>>(4)?.is_some() {
                is_streamed = true;
            } else if let Some(event) = cells.get(1)? {
                let value = cells.get::<_, Option<f64>>(3)?.unwrap_or(f64::NAN);
                rows::add_count(sums.entry(event).or_default(), names.get(cells, 2)?, value);
            }
            Ok(())
        })?;
        self.run
            .unused
            .extend(is_streamed.then_some("streamed counters"));
        Ok(sums)
    }

    fn dispatches(&mut self) -> Result<()> {
        let mut counters = self.counters()?;
        let columns = "display_name, arch_vgpr_count, accum_vgpr_count, sgpr_count";
        let symbols = self.tables.lookup("info_kernel_symbol", columns, |cells| {
            Ok((
                text(cells, 1)?,
                [cells.get(2)?, cells.get(3)?, cells.get(4)?],
            ))
        })?;
        let columns = "kernel_id, agent_id, queue_id, dispatch_id, tid, start, t.end, e.stack_id, \
            event_id, stream_id, grid_size_x, grid_size_y, grid_size_z, workgroup_size_x, \
            workgroup_size_y, workgroup_size_z, group_segment_size, private_segment_size";
        self.tables.each("kernel_dispatch", columns, |cells| {
            let (name, registers) = symbols.get(cells, 1)?;
            let size = |column| {
                cells
                    .get::<_, Option<i64>>(column)
                    .map(Option::unwrap_or_default)
            };
            let sizes = Sizes {
                stream: cells.get(10)?,
                grid: [size(11)?, size(12)?, size(13)?],
                workgroup: [size(14)?, size(15)?, size(16)?],
                memory: [size(17)?, size(18)?],
                registers: *registers,
            };
            let shape = Shape {
                kind: WorkKind::Kernel,
                name: self.shared.name(name),
                agent: *self.agents.get(cells, 2)?,
                queue: number(cells, 3)?,
                details: sizes.details(),
            };
            let time = checked_time(number(cells, 6)?, number(cells, 7)?)?;
            let mut work = Work::new(self.shared.shape(shape), size(8)? as u64, time);
            work.dispatch = number(cells, 4)?;
            if cells.get::<_, Option<i64>>(5)?.is_some() {
                work.thread = *self.threads.get(cells, 5)?;
            }
            work.counters = counters.remove(&size(9)?).unwrap_or_default().into();
            self.run.add(Row::Work(work));
            Ok(())
        })
    }

    fn copies(&mut self) -> Result<()> {
        let columns = "name_id, src_agent_id, dst_agent_id, start, t.end, e.stack_id, stream_id";
        self.tables.each("memory_copy", columns, |cells| {
            let agent = |column| match cells.get::<_, Option<i64>>(column)? {
                Some(_) => self.agents.get(cells, column).copied(),
                None => Ok(AgentId::Cpu),
            };
            let stream = cells.get::<_, Option<i64>>(7)?.map(|id| ("stream", id));
            let (direction, agents) = (self.strings.get(cells, 1)?, [agent(2)?, agent(3)?]);
            self.run.add(Row::Work(Work::new(
                self.shared.copy(direction, agents, Vec::from_iter(stream)),
                cells.get::<_, Option<i64>>(6)?.unwrap_or(0) as u64,
                checked_time(number(cells, 4)?, number(cells, 5)?)?,
            )));
            Ok(())
        })
    }

    /// A call without length, such as a mark, is stored as a sample.
    fn calls(&mut self) -> Result<()> {
        let tables = self.tables;
        let columns = "start, t.end, e.stack_id, e.category_id, e.extdata, name_id, tid";
        tables.each("region", columns, |cells| {
            let thread = *self.threads.get(cells, 7)?;
            self.call(cells, thread, Some(6))
        })?;
        if tables.count("sample")? == 0 {
            return Ok(());
        }
        let tracks = tables.lookup("track", "tid", |cells| {
            Ok(self.threads.get(cells, 1).ok().copied())
        })?;
        let columns = "timestamp, timestamp, e.stack_id, e.category_id, e.extdata, track_id";
        tables.each("sample", columns, |cells| {
            let is_mark =
                (self.strings.get(cells, 4)).is_ok_and(|domain| domain.starts_with("MARKER"));
            match *tracks.get(cells, 6)? {
                Some(thread) if is_mark => self.call(cells, thread, None),
                _ => Ok(()),
            }
        })
    }

    /// `name` is the column of the function's name.
    fn call(&mut self, cells: &Cells, thread: ThreadId, name: Option<usize>) -> Result<()> {
        let domain = self.strings.get(cells, 4)?;
        let function = name.map_or(Ok(domain), |column| self.strings.get(cells, column))?;
        let message = match domain.starts_with("MARKER") {
            true => serde_json::from_str::<Message>(&text(cells, 5)?).ok(),
            false => None,
        };
        self.run.add(Row::Call(Call::new(
            (self.shared).function(
                domain,
                message.as_ref().map_or(function, |text| &text.message),
            ),
            thread,
            cells.get::<_, Option<i64>>(3)?.unwrap_or(0) as u64,
            checked_time(number(cells, 1)?, number(cells, 2)?)?,
        )));
        Ok(())
    }
}
