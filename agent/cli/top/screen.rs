//! What `kprof top` shows, and how keys change it.

use std::cell::Cell;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::board::{Board, Column};
use crate::profile::{Profile, View, WorkloadId};

pub const VIEWS: [View; 8] = [
    View::Wait,
    View::Cause,
    View::Via,
    View::Cpu,
    View::Fadvise,
    View::Dentry,
    View::Denied,
    View::Growth,
];
const PAGE: isize = 10;

/// The stacks of the chosen workload.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// An index into [`VIEWS`].
    pub view: usize,
    pub scroll: usize,
}

#[derive(Default)]
pub struct Screen {
    pub board: Board,
    pub order: Column,
    /// A cgroup path, so that the choice stays with its workload when the rows move.
    chosen: Option<String>,
    pub detail: Option<Detail>,
    pub is_paused: bool,
    pub has_quit: bool,
    /// How many resource columns, and how far down the stacks, the last drawing had room for.
    pub resource_room: Cell<usize>,
    pub max_scroll: Cell<usize>,
}

impl Screen {
    pub fn update(&mut self, profile: Profile) {
        if !self.is_paused {
            self.board = Board::of(profile);
        }
    }

    pub fn columns(&self) -> Vec<Column> {
        let mut resources = self.board.resources();
        if let Column::On(sorted) = self.order {
            resources.retain(|&resource| resource != sorted);
            resources.insert(0, sorted);
        }
        resources.truncate(self.resource_room.get());
        self.board.columns(&resources)
    }

    /// The first row until one is chosen, and none while the chosen workload is idle.
    pub fn chosen(&self) -> Option<WorkloadId> {
        let profile = &self.board.profile;
        match &self.chosen {
            Some(path) => {
                profile.workload_ids().find(|&id| profile.workload(id).identity.cgroup == *path)
            }
            None => self.board.rows(self.order).first().copied(),
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.has_quit = true
            }
            KeyCode::Char('q') => self.has_quit = true,
            KeyCode::Char(' ' | 'p') => self.is_paused = !self.is_paused,
            KeyCode::Up | KeyCode::Char('k') => self.move_down(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_down(1),
            KeyCode::PageUp => self.move_down(-PAGE),
            KeyCode::PageDown => self.move_down(PAGE),
            KeyCode::Left | KeyCode::BackTab | KeyCode::Char('<' | 'h') => self.move_across(-1),
            KeyCode::Right | KeyCode::Tab | KeyCode::Char('>' | 'l') => self.move_across(1),
            KeyCode::Enter if self.detail.is_none() => {
                self.move_down(0);
                self.detail = self.chosen().map(|_| Detail::default());
            }
            KeyCode::Esc | KeyCode::Backspace => self.detail = None,
            _ => {}
        }
    }

    fn move_down(&mut self, step: isize) {
        if let Some(detail) = &mut self.detail {
            detail.scroll = detail.scroll.saturating_add_signed(step).min(self.max_scroll.get());
            return;
        }
        let (rows, chosen) = (self.board.rows(self.order), self.chosen());
        let at = rows.iter().position(|&id| Some(id) == chosen);
        let next = rows.get(at.map_or(0, |at| at.saturating_add_signed(step))).or(rows.last());
        self.chosen = next.map(|&id| self.board.profile.workload(id).identity.cgroup.clone());
    }

    fn move_across(&mut self, step: isize) {
        let turn = |at: usize, count: usize| (at + count).saturating_add_signed(step) % count;
        if let Some(detail) = &mut self.detail {
            *detail = Detail { view: turn(detail.view, VIEWS.len()), scroll: 0 };
            return;
        }
        let columns = self.columns();
        let at = columns.iter().position(|&column| column == self.order).unwrap_or(0);
        self.order = columns[turn(at, columns.len())];
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::super::draw;
    use super::*;
    use crate::profile::synthetic::{hostile, incident};

    /// The text on an 80 by 24 terminal after some keys.
    fn after(screen: &mut Screen, keys: &[KeyCode]) -> String {
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        for &key in keys.iter().chain(&[KeyCode::Null]) {
            screen.press(key.into());
            terminal.draw(|frame| draw::screen(frame, screen)).unwrap();
        }
        terminal.backend().to_string()
    }

    #[test]
    fn keys_sort_and_drill_down_to_the_culprits_stack() {
        let mut screen = Screen::default();
        assert!(after(&mut screen, &[KeyCode::Down, KeyCode::Enter]).contains("Measuring"));
        screen.update(incident());
        let text = after(&mut screen, &[]);
        let api = text.lines().find(|line| line.starts_with("\"api")).unwrap();
        assert!(api.contains("80%") && api.contains("indexer 100%"), "{text}");

        after(&mut screen, &[KeyCode::Right, KeyCode::Right]);
        assert_eq!(screen.order, Column::Caused);
        let text = after(&mut screen, &[KeyCode::Enter, KeyCode::Right]);
        let (_, stacks) = text.split_once("/batch/indexer").unwrap();
        assert!(stacks.contains("scan_spool") && !stacks.contains("create_upload"), "{text}");

        screen.update(hostile());
        assert!(after(&mut screen, &[]).contains("did not run"));
        assert!(after(&mut screen, &[KeyCode::Esc]).contains("\\u{1b}[2J"));
    }
}
