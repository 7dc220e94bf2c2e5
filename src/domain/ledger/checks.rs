//! Records what ComposableCoW said when it was asked: authorisations and polls.

use super::{Draft, Key, Wanted, assignment::Offer};
use crate::domain::{
    facts::{Authorisation, Poll},
    generator::{budgets, plan::LimitHit},
    part::Origin,
};

impl Draft<'_> {
    pub(super) fn record_authorisations(&mut self, reads: &[Authorisation]) -> Result<(), Wanted> {
        self.need(reads.iter().map(|read| Key::Generator(read.event_id.clone())))?;
        let mut unread_owners = Vec::new();
        for read in reads {
            let Some(generator) = self.generators.edit(&read.event_id) else { continue };
            if read.block_number < generator.state.block_number {
                continue;
            }
            if generator.is_active() {
                generator.polling.last_check_block = Some(read.block_number);
                if !generator.state.outline.polled {
                    generator.polling.last_poll_result = Some("sweep:stillAuthorized".into());
                }
            }
            let state = &mut generator.state;
            // Orders of a polled generator can come and go unseen around a removal, which ends the polling.
            let flips = state.history.stretches.last().is_some_and(|last| last.authorised != read.authorised);
            unread_owners.extend((flips && state.outline.needs_history).then_some(state.owner));
            state.history.record(read);
            if state.history.has_sighting_to_split() {
                self.to_recount.insert(read.event_id.clone());
            }
            state.check_after = state.check_after.filter(|after| read.block_timestamp <= *after);
            self.to_outline.insert(read.event_id.clone());
        }
        self.read_again_after_gap(&unread_owners)
    }

    pub(super) fn record_polls(&mut self, polls: &[Poll]) -> Result<(), Wanted> {
        let found = polls.iter().filter_map(|poll| Some(Key::Part(poll.order?.order_uid)));
        self.need(polls.iter().map(|poll| Key::Generator(poll.event_id.clone())).chain(found))?;
        let is_new = |poll: &&Poll| poll.order.is_some_and(|terms| self.parts.get(&terms.order_uid).is_none());
        let since = self.head().timestamp.minus(budgets::WINDOW);
        let finders: Vec<_> = polls.iter().filter(is_new).map(|poll| &poll.event_id).collect();
        self.need(finders.iter().map(|id| Key::UnlistedParts((*id).clone(), since, budgets::UNPOSTED_ORDERS)))?;
        let mut unlisted: Vec<_> = self.records.parts.values().filter(|part| part.book.is_none()).collect();
        unlisted.retain(|part| part.valid_to() > since);

        let (mut offers, mut named) = (Vec::new(), Vec::new());
        for poll in polls {
            let Some(generator) = self.generators.edit(&poll.event_id) else { continue };
            if generator.is_active() {
                let polling = &mut generator.polling;
                polling.last_check_block = Some(poll.block_number);
                polling.last_poll_result = Some(poll.next.last_poll_result.into());
                polling.next_check_block = Some(poll.next.next_check_block);
                polling.next_check_timestamp = poll.next.next_check_timestamp;
                polling.consecutive_try_next_block = poll.next.consecutive_try_next_block;
            }
            let state = &mut generator.state;
            let floods = match finders.contains(&&poll.event_id) {
                true => {
                    unlisted.iter().filter(|part| part.generator_id == poll.event_id).count()
                        >= budgets::UNPOSTED_ORDERS
                }
                false => poll.order.is_some() && state.poll_limit == Some(LimitHit::UnpostedOrders),
            };
            if state.never_block.is_none() {
                state.poll_limit =
                    poll.exhausted.then_some(LimitHit::Gas).or(floods.then_some(LimitHit::UnpostedOrders));
                (state.never_block, state.never_reason) =
                    (poll.never.as_ref().map(|_| poll.block_number), poll.never.clone());
            }
            if let Some(tokens) = poll.tokens.filter(|_| !floods && finders.contains(&&poll.event_id)) {
                named.push((tokens, state.block_number));
            }
            offers.extend(poll.order.filter(|_| !floods && state.outline.polled).map(|terms| Offer {
                terms,
                generator_id: poll.event_id.clone(),
                origin: Origin::Poll,
                found_block: Some(poll.block_number),
                opens_at: None,
                creation_date: poll.block_timestamp,
                tokens: poll.tokens,
            }));
        }
        named.into_iter().for_each(|(tokens, block)| self.name_tokens(tokens, block));
        self.assign(offers)
    }
}
