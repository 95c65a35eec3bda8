//! An explanation for the terminal.

use std::fmt::{self, Display, Formatter};

use super::chain::Row;
use super::{Comparison, Difference, Explanation};
use crate::units::{counted, percent, time};

impl Display for Explanation<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}\n", self.verdict, self.reason)?;
        writeln!(
            f,
            "Frame {} took {}: {} with {} of work, on {}.",
            self.frame,
            time(self.frame_us),
            counted(self.jobs, "job"),
            time(self.work_us),
            counted(self.workers as usize, "worker"),
        )?;
        if !self.critical_path.is_empty() {
            self.write_path(f)?;
        }
        match &self.median {
            Some(median) => write!(f, "\n{median}")?,
            None => writeln!(f, "\nIt is the median frame of its kind.")?,
        }
        match self.advice.is_empty() {
            true => writeln!(f, "\nNo single split or dropped edge is predicted to help much.")?,
            false => writeln!(f, "\nPredicted gains, each by itself")?,
        }
        for advice in &self.advice {
            let (gain, share) = (time(advice.gain_us), percent(advice.gain_us, self.frame_us));
            writeln!(f, "  {gain:>9} {share:>4}  {}", advice.action)?;
        }
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))
    }
}

impl Explanation<'_> {
    fn write_path(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n    running     queued    waiting  critical path")?;
        for Row { label, times_us, remark } in self.rows() {
            times_us.iter().try_for_each(|&us| write!(f, "{:>11}", time(us)))?;
            let comma = if remark.is_empty() { "" } else { ", " };
            writeln!(f, "  {}{comma}{remark}", label.replace(char::is_control, " "))?;
        }
        Ok(())
    }
}

impl Display for Comparison<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (length, jobs, work) = (time(self.frame_us), counted(self.jobs, "job"), self.work_us);
        let frame = self.frame;
        writeln!(
            f,
            "The median frame, {frame}, took {length}: {jobs} with {} of work.",
            time(work)
        )?;
        if !self.is_hitch {
            writeln!(f, "This one is not much longer, so the verdict is about the whole frame.")?;
        }
        for &Difference { name, state, us, median_us } in &self.differences {
            let (more, now, then) =
                (format!("+{}", time(us - median_us)), time(us), time(median_us));
            writeln!(f, "  {more:>9}  {name:?} {state}: {now} against {then}")?;
        }
        Ok(())
    }
}
