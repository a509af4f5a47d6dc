//! What a processor does when its lead is gone, given what the others say. Nobody votes: two leads
//! can only repeat pure work, and where they meet the later attempt goes on.

use dunlin_common::outcome::{Attempt, Ending, Phase, Progress};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    Follow(Attempt),
    /// Lead in this term.
    TakeOver(u32),
    LetGo(Attempt, Ending),
}

/// `heard` has what each of the plan's processors answered, in the plan's order.
pub fn judge(own: Attempt, me: usize, heard: &[Option<Progress>]) -> Verdict {
    let all = || heard.iter().flatten();
    for Progress { attempt, phase } in all() {
        let applies = |ending| match ending {
            Ending::Complete => attempt.edition >= own.edition,
            Ending::Cancelled => attempt.edition.number >= own.edition.number,
            Ending::Abandoned => attempt.edition >= own.edition,
            Ending::Failed => *attempt == own || attempt.edition > own.edition,
        };
        if let Phase::Ended(ending, _) = *phase
            && applies(ending)
        {
            return Verdict::LetGo(*attempt, ending);
        }
    }
    let is_active = |progress: &&Progress| !matches!(progress.phase, Phase::Ended(..));
    match all().filter(is_active).map(|progress| progress.attempt).max().filter(|latest| *latest > own) {
        Some(latest) if latest.edition == own.edition => return Verdict::Follow(latest),
        Some(_) => return Verdict::LetGo(own, Ending::Failed),
        None => {}
    }
    let is_at_work =
        |at: usize| heard[at].as_ref().filter(is_active).is_some_and(|one| one.attempt.edition == own.edition);
    let is_mine = |term: &u32| *term as usize % heard.len() == me;
    let mut before_me = (own.term.saturating_add(1)..).take_while(|term| !is_mine(term));
    if before_me.any(|term| is_at_work(term as usize % heard.len())) {
        return Verdict::Wait;
    }
    let terms = all().filter(|one| one.attempt.edition == own.edition).map(|one| one.attempt.term);
    let latest = terms.fold(own.term, u32::max);
    (latest.saturating_add(1)..u32::MAX).find(is_mine).map_or(Verdict::LetGo(own, Ending::Failed), Verdict::TakeOver)
}

#[cfg(test)]
mod tests {
    use dunlin_common::ServerId;
    use dunlin_common::outcome::Edition;

    use super::*;

    fn term(term: u32) -> Attempt {
        Attempt { term, ..Attempt::first(Edition { number: 0, issuer: ServerId([0; 32]) }) }
    }

    fn says(attempt: Attempt, phase: Phase) -> Option<Progress> {
        Some(Progress { attempt, phase })
    }

    #[test]
    fn the_first_that_answers_after_the_lead_takes_over() {
        let following = says(term(0), Phase::Following);
        assert_eq!(judge(term(0), 1, &[None, None, following.clone()]), Verdict::TakeOver(1));
        assert_eq!(judge(term(0), 2, &[None, following.clone(), None]), Verdict::Wait);
        assert_eq!(judge(term(0), 2, &[following.clone(), None, None]), Verdict::TakeOver(2));
        assert_eq!(judge(term(0), 0, &[None, None, following]), Verdict::Wait);
        assert_eq!(judge(term(0), 0, &[None, None, None]), Verdict::TakeOver(3));
    }

    #[test]
    fn a_later_attempt_is_followed_unless_it_has_failed() {
        assert_eq!(judge(term(0), 1, &[None, None, says(term(2), Phase::Following)]), Verdict::Follow(term(2)));
        let ended = |ending| [None, None, says(term(2), Phase::Ended(ending, None))];
        assert_eq!(judge(term(0), 1, &ended(Ending::Failed)), Verdict::TakeOver(4));
        assert_eq!(judge(term(0), 1, &ended(Ending::Complete)), Verdict::LetGo(term(2), Ending::Complete));
    }
}
