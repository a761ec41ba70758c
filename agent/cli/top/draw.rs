//! Draws `kprof top` on a terminal.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, TableState, Wrap};

use super::board::Column;
use super::screen::{Detail, Screen, VIEWS};
use crate::export::Selection;
use crate::export::paths::Paths;
use crate::finding::{Finding, Outlook, Severity};
use crate::profile::{Profile, Role, View, WorkloadId, total};
use crate::text::{duration, percent, printable};

const MAX_FINDINGS: usize = 3;
const MAX_LEDGER_LINES: usize = 5;
const MAX_STACKS: usize = 20;
/// What the columns other than the resources need at the least, and what a resource's needs.
const FIXED_WIDTH: u16 = 54;
const RESOURCE_WIDTH: u16 = 9;

fn plain(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}

pub fn screen(frame: &mut Frame, screen: &Screen) {
    let board = &screen.board;
    if board.profile.slices.is_empty() {
        return frame
            .render_widget(plain("kprof top: Measuring the first interval…"), frame.area());
    }
    let outlook = board.outlook();
    let headline = plain(&outlook.in_words(&board.profile).join(" "));
    let mut lines = finding_lines(&board.findings);
    match outlook {
        Outlook::Calm => lines.insert(0, headline.green()),
        Outlook::Losses | Outlook::Gaps | Outlook::Partial => lines.insert(0, headline),
        Outlook::Trouble => {}
    }
    lines.push(plain(&format!("kprof top: {}", board.heading())).bold());
    // Each line has its own rows, so that a long one pushes no other out.
    let width = usize::from(frame.area().width.max(1));
    let heights =
        lines.iter().map(|line| Constraint::Length(if line.width() <= width { 1 } else { 2 }));
    let areas = Layout::vertical(heights.chain([
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(1),
    ]))
    .split(frame.area());
    let (middle, bottom) = (areas[lines.len() + 1], areas[lines.len() + 2]);
    for (line, area) in lines.into_iter().zip(areas.iter()) {
        frame.render_widget(Paragraph::new(line).wrap(Wrap { trim: false }), *area);
    }

    let keys = match screen.detail {
        Some(detail) => {
            stacks(frame, middle, screen, detail);
            "↑↓ scroll  ←→ view  Esc back"
        }
        None => {
            workloads(frame, middle, screen);
            "↑↓ choose  ←→ sort  Enter stacks"
        }
    };
    let pause = if screen.is_paused { "PAUSED: Space resumes" } else { "Space pause" };
    frame.render_widget(plain(&format!("{keys}  {pause}  q quit")).reversed(), bottom);
}

/// The worst has its processes, their code and its object too.
fn finding_lines(findings: &[Finding]) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (rank, finding) in findings.iter().take(MAX_FINDINGS).enumerate() {
        let severity = Span::raw(format!("{} ", finding.severity.name())).bold();
        let severity = match finding.severity {
            Severity::Critical => severity.red(),
            Severity::Warning => severity.yellow(),
            Severity::Info => severity,
        };
        lines.push(Line::from(vec![severity, printable(&finding.summary).into_owned().into()]));
        if rank == 0 {
            let side = |role| {
                finding
                    .processes(role)
                    .next()
                    .map(|it| it.place().map_or(it.to_string(), |place| format!("{it} in {place}")))
            };
            let parts = [
                ("culprit", side(Role::Culprit)),
                ("victim", side(Role::Victim)),
                ("object", finding.particulars.object.clone()),
            ];
            lines.extend(
                parts
                    .into_iter()
                    .filter_map(|(title, text)| Some(plain(&format!("  {title}: {}", text?)))),
            );
        }
    }
    lines.extend(
        (findings.len() > MAX_FINDINGS)
            .then(|| plain(&format!("and {} more", findings.len() - MAX_FINDINGS))),
    );
    lines
}

fn workloads(frame: &mut Frame, area: Rect, screen: &Screen) {
    screen.resource_room.set((area.width.saturating_sub(FIXED_WIDTH) / RESOURCE_WIDTH).into());
    let (board, columns) = (&screen.board, screen.columns());
    let align = |column: Column, text: &str| {
        if column.is_text() { plain(text) } else { plain(text).right_aligned() }
    };
    let headings = columns.iter().map(|&column| {
        let mark = if column == screen.order { "▾" } else { "" };
        align(column, &(column.title() + mark)).bold().underlined()
    });
    let widths = columns.iter().map(|column| match column {
        Column::Name | Column::Culprit => Constraint::Fill(1),
        _ => Constraint::Length(column.title().len().max(5) as u16 + 1),
    });
    let (ids, chosen) = (board.rows(screen.order), screen.chosen());
    let rows =
        ids.iter().map(|&id| Row::new(columns.iter().map(|&it| align(it, &board.cell(id, it)))));
    let table = Table::new(rows, widths).header(Row::new(headings));
    let mut state = TableState::new().with_selected(ids.iter().position(|&id| Some(id) == chosen));
    frame.render_stateful_widget(
        table.row_highlight_style(Style::new().reversed()),
        area,
        &mut state,
    );
}

fn stacks(frame: &mut Frame, area: Rect, screen: &Screen, detail: Detail) {
    let profile = &screen.board.profile;
    let Some(id) = screen.chosen() else {
        return frame.render_widget(plain("This workload did not run in the last interval."), area);
    };
    let identity = &profile.workload(id).identity;
    let mut lines = vec![plain(&format!("{}  {}", identity.name, identity.cgroup)).bold()];
    lines.extend(ledger_lines(profile, id));
    let tabs = VIEWS.iter().enumerate().map(|(index, view)| {
        let tab = Span::raw(format!(" {} ", view.name()));
        if index == detail.view { tab.reversed() } else { tab }
    });
    lines.extend([Line::default(), tabs.collect()]);
    let parts = [Constraint::Length(lines.len() as u16), Constraint::Fill(1)];
    let [top, rest] = Layout::vertical(parts).areas(area);
    frame.render_widget(Paragraph::new(lines), top);

    let lines = stack_lines(profile, id, &VIEWS[detail.view]);
    screen.max_scroll.set(lines.len().saturating_sub(rest.height.into()));
    let scroll = detail.scroll.min(screen.max_scroll.get());
    frame.render_widget(Paragraph::new(lines).scroll((scroll as u16, 0)), rest);
}

fn ledger_lines(profile: &Profile, id: WorkloadId) -> Vec<Line<'static>> {
    let mut lines = profile.ledger();
    lines.retain(|line| line.cause.victim == id || line.cause.culprit == Some(id));
    let lines = lines.iter().take(MAX_LEDGER_LINES).map(|line| {
        let (cause, lost) = (&line.cause, duration(line.lost_ns));
        let victim = &profile.workload(cause.victim).identity.name;
        let culprit = profile.culprit_name(cause.victim, cause.culprit);
        let (resource, basis) = (cause.resource.name(), cause.basis.name());
        plain(&format!(
            "{lost:>9}  {victim} lost to {culprit} on {resource} ({basis}) {}",
            cause.detail
        ))
    });
    lines.collect()
}

/// The heaviest stacks, each with its innermost frame first.
fn stack_lines(profile: &Profile, id: WorkloadId, view: &View) -> Vec<Line<'static>> {
    let mut own = profile.focus(&profile.workload(id).identity.cgroup);
    // Workloads nested in this one have rows of their own.
    let cgroup = &profile.workload(id).identity.cgroup;
    own.samples
        .retain(|row| own.workloads[row.origin.workload as usize].identity.cgroup == *cgroup);
    let selection = Selection::of(view.clone());
    let mut paths = Paths::of(&own, &selection);
    if paths.rows.is_empty() {
        return vec![plain("No stacks in this view.")];
    }
    paths.rows.sort_by_key(|row| std::cmp::Reverse(row.values[0]));
    let all = total(paths.rows.iter().map(|row| row.values[0]));
    let mut lines = Vec::new();
    for row in paths.rows.iter().take(MAX_STACKS) {
        let (share, size) =
            (percent(row.values[0] as f64 / all as f64), view.amount(row.values[0]));
        lines.push(plain(&format!("{share:>5}  {size} in {}", paths.label(row.labels[1]))).bold());
        for label in row.labels[2..].iter().rev().map(|&label| paths.label(label)) {
            let line = plain(&format!("         {label}"));
            lines.push(if label.is_kernel { line.yellow() } else { line });
        }
    }
    lines
}
