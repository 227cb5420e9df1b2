//! What the screen shows, and how keys change it. There is no I/O here.

use std::collections::{BTreeMap, VecDeque};

use gputrace_trace::Pid;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::top::table::{Column, Table};
use crate::top::view::{Process, Profile, View};

/// Two intervals to a cell fill a very wide terminal.
const HISTORY: usize = 1024;
const MAX_FILTER: usize = 64;
const PAGE: isize = 10;

/// What a key asks of the world outside the screen.
#[derive(Debug, PartialEq)]
pub enum Request {
    Quit,
    Suspend,
    Redraw,
    Record,
}

#[derive(Default)]
pub struct State {
    pub host: String,
    /// `None` until the first interval is over.
    pub view: Option<View>,
    /// The newest interval, held back during a pause.
    held: Option<View>,
    /// Each GPU's load, the newest last.
    pub history: BTreeMap<String, VecDeque<Option<f64>>>,
    /// Why there is no tracing, or what it lacks.
    pub remark: Option<String>,
    /// Shown until the next key.
    pub message: Option<String>,
    pub sort: Column,
    pub reversed: bool,
    pub filter: String,
    pub typing: bool,
    pub paused: bool,
    pub help: bool,
    pub opened: bool,
    pub scopes: super::scopes::Page,
    pub every_process: bool,
    pub width: usize,
    /// As last seen, so that an opened process stays readable after it exits.
    pub selected: Option<Process>,
    /// The selected process's intervals added up, as one has too few samples to be steady.
    pub profile: Profile,
    /// Until a key moves it, the selection stays on the first row.
    pinned: bool,
}

impl State {
    pub fn new(host: String, remark: Option<String>, every_process: bool) -> Self {
        Self {
            host,
            remark,
            every_process,
            width: 80,
            ..Self::default()
        }
    }

    pub fn update(&mut self, view: View) {
        if self.paused {
            self.held = Some(view);
            return;
        }
        for gpu in &view.gpus {
            let history = self.history.entry(gpu.bus_id.clone()).or_default();
            history.drain(..history.len().saturating_sub(HISTORY - 1));
            history.push_back(gpu.busy);
        }
        let pid = self.selected_pid();
        if let Some(process) = view.processes.iter().find(|p| Some(p.pid) == pid) {
            self.profile.add(&process.profile);
            self.selected = Some(process.clone());
        }
        self.view = Some(view);
        self.step(0);
    }

    pub fn traced(&self) -> bool {
        self.view.as_ref().is_some_and(|view| view.traced)
    }

    pub fn table(&self) -> Table {
        let frame_columns = self.view.as_ref().map_or(&[][..], View::frame_columns);
        Table::new(self.width, self.traced(), frame_columns)
    }

    pub fn rows(&self) -> Vec<&Process> {
        let filter = self.filter.to_lowercase();
        let matches = |process: &&Process| {
            (self.every_process || process.uses_gpu)
                && (process.name.to_lowercase().contains(&filter)
                    || process.pid.to_string().starts_with(&filter))
        };
        let processes = self.view.iter().flat_map(|view| &view.processes);
        let mut rows: Vec<_> = processes.filter(matches).collect();
        rows.sort_by(|left, right| self.sort.compare(left, right));
        if self.reversed {
            rows.reverse();
        }
        rows
    }

    pub fn selected_pid(&self) -> Option<Pid> {
        self.selected.as_ref().map(|process| process.pid)
    }

    pub fn key(&mut self, key: KeyEvent) -> Option<Request> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                KeyCode::Char('c') => Some(Request::Quit),
                KeyCode::Char('z') => Some(Request::Suspend),
                KeyCode::Char('l') => Some(Request::Redraw),
                _ => None,
            };
        }
        match key.code {
            code if self.typing => self.type_filter(code),
            KeyCode::Char('q') => return Some(Request::Quit),
            _ if self.help => self.help = false,
            code if self.scopes.key(code) => {}
            KeyCode::Char('r') => return Some(Request::Record),
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.help = true,
            KeyCode::Char(' ' | 'p') => self.toggle_pause(),
            KeyCode::Enter => self.opened = !self.opened && self.selected.is_some(),
            KeyCode::Esc if self.opened => self.opened = false,
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            _ if self.opened || self.scopes.shown => {}
            KeyCode::Left | KeyCode::Char('<') => self.shift_sort(-1),
            KeyCode::Right | KeyCode::Char('>' | 's') => self.shift_sort(1),
            KeyCode::Char('R') => self.reversed = !self.reversed,
            KeyCode::Char('a') => self.every_process = !self.every_process,
            KeyCode::Char('/') => self.typing = true,
            _ => {}
        }
        self.pinned |= self.opened;
        self.step(0);
        None
    }

    fn type_filter(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(c) if !c.is_control() && self.filter.len() < MAX_FILTER => {
                self.filter.push(c);
            }
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Enter => self.typing = false,
            KeyCode::Esc => (self.filter, self.typing) = (String::new(), false),
            _ => {}
        }
    }

    fn toggle_pause(&mut self) {
        self.paused = !self.paused;
        if let Some(view) = self.held.take() {
            self.update(view);
        }
    }

    fn shift_sort(&mut self, by: isize) {
        let table = self.table();
        let columns: Vec<_> = table.columns().filter(|&c| c != Column::Engines).collect();
        let index = columns.iter().position(|&column| column == self.sort);
        let index = (index.unwrap_or(0) as isize + by).rem_euclid(columns.len() as isize);
        self.sort = columns[index as usize];
    }

    /// Moves the selection, or with 0 makes sure that it is on a row.
    fn step(&mut self, by: isize) {
        if self.opened && by == 0 {
            return;
        }
        self.pinned |= by != 0;
        let (rows, pid) = (self.rows(), self.selected_pid());
        let index = rows.iter().position(|p| self.pinned && Some(p.pid) == pid);
        let index = index.map_or(0, |index| index.saturating_add_signed(by));
        let process = rows.get(index).or(rows.last()).map(|&p| p.clone());
        if let Some(process) = process.as_ref().filter(|p| Some(p.pid) != pid) {
            self.profile = process.profile.clone();
        }
        self.opened &= process.is_some();
        self.selected = process;
    }
}
