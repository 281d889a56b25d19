//! Shares the measured time of each timed context among itself and the counted calls that it owned.
//!
//! A sample does not say which owner it had. But each owner knows how many samples it has owned, and those
//! lie in its own part of the tree. So an owner's time flows down the tree to the samples that no inner owner
//! has claimed. No time is made or lost, and a context whose calls were all timed keeps its measured total.

use luge_format::contexts::{Activity, Context, ContextTree, Samples};

use super::Times;

/// In the order in which an owner's waits are taken to lie in their samples.
const ACTIVITIES: [Activity; 3] = [Activity::Stalled, Activity::Paused, Activity::Moving];
/// An owner whose time exceeds its samples' by this many standard errors has time that was not sampled.
const MOST_ERRORS: f64 = 3.0;
/// This many samples of an owner also stand for its time that the sampler has missed.
const ENOUGH_SAMPLES: f64 = 8.0;

/// Some time, and the samples that stand for it.
#[derive(Clone, Copy, Default)]
struct Share {
    sampled: f64,
    wall: f64,
    waited: f64,
}

impl Share {
    /// The part of this share that belongs to `sampled` of `whole`.
    fn part(self, sampled: f64, whole: f64) -> Self {
        let fraction = if whole > 0.0 { (sampled / whole).min(1.0) } else { 0.0 };
        Self {
            sampled: self.sampled * fraction,
            wall: self.wall * fraction,
            waited: self.waited * fraction,
        }
    }

    fn add(&mut self, other: Self) {
        self.sampled += other.sampled;
        self.wall += other.wall;
        self.waited += other.waited;
    }
}

pub(super) fn sum(ticks: [u64; 3]) -> f64 {
    ticks.into_iter().map(|ticks| ticks as f64).sum()
}

/// The samples in the time that a context has owned.
fn all_owned(samples: Samples) -> f64 {
    sum(samples.timed) + sum(samples.owned) + samples.counting as f64
}

/// How one thread was sampled.
#[derive(Clone, Copy)]
pub(super) struct Sampling {
    /// The mean time between its samples.
    interval: f64,
    /// Whether it was sampled for about all of its time. Time that an owner's samples lack was then missed
    /// by a sampler that was held up, and did not come before sampling began.
    is_throughout: bool,
}

impl Sampling {
    pub fn of(tree: &ContextTree) -> Self {
        const LEAST_COVERED: f64 = 0.9;
        let sampled: f64 = tree.contexts.iter().map(|it| all_owned(it.samples)).sum();
        let wall: f64 = tree.contexts.iter().map(|it| it.own.0 as f64).sum();
        let interval = sampled / tree.summary.sample_count.max(1) as f64;
        Self { interval, is_throughout: sampled >= wall * LEAST_COVERED }
    }

    /// The time of `owner` that its samples cannot stand for.
    pub fn unsampled_time(self, owner: &Context) -> f64 {
        let sampled = all_owned(owner.samples);
        let unsampled = owner.own.0 as f64 - sampled;
        let is_chance = unsampled <= MOST_ERRORS * (sampled * self.interval).sqrt();
        let are_enough = self.is_throughout && sampled >= ENOUGH_SAMPLES * self.interval;
        if is_chance || are_enough { 0.0 } else { unsampled }
    }
}

/// What becomes of the time that one context has owned.
struct Split {
    kept: Share,
    /// What its counted calls get, for each activity.
    owned: [Share; 3],
    /// What luge spent on counting those calls.
    counting: f64,
    /// The part of the time that it keeps only for lack of samples.
    unsampled: f64,
}

fn split(owner: &Context, sampling: Sampling) -> Split {
    let (wall, samples) = (owner.own.0 as f64, owner.samples);
    let sampled = all_owned(samples);
    let unsampled = sampling.unsampled_time(owner);
    let scale = if unsampled == 0.0 && sampled > 0.0 { wall / sampled } else { 1.0 };
    let mut waits = (owner.waited.0 as f64).min(wall);
    let (mut kept, mut owned) = (Share::default(), [Share::default(); 3]);
    for activity in ACTIVITIES {
        let of_counted = samples.owned[activity as usize] as f64;
        let mut own_time = samples.timed[activity as usize] as f64 * scale;
        if activity == Activity::Stalled {
            own_time += (wall - sampled * scale).max(0.0);
        }
        let time = own_time + of_counted * scale;
        let whole = Share { sampled: 0.0, wall: time, waited: waits.min(time) };
        waits -= whole.waited;
        kept.add(whole.part(own_time, time));
        owned[activity as usize] =
            Share { sampled: of_counted, ..whole.part(of_counted * scale, time) };
    }
    Split { kept, owned, counting: samples.counting as f64 * scale, unsampled }
}

/// Adds to `shares` the time that each context has `owned`, by the counted samples of one `activity`.
fn flow(contexts: &[Context], activity: Activity, mut owned: Vec<Share>, shares: &mut [Share]) {
    let own_samples = |number: usize| contexts[number].samples.counted[activity as usize] as f64;
    // The samples at or below each context that no inner owner has claimed, and those left after its own claim.
    let mut arriving = Vec::from_iter((0..contexts.len()).map(own_samples));
    let mut unclaimed = vec![0.0; contexts.len()];
    for (number, context) in contexts.iter().enumerate().skip(1).rev() {
        let (all, caller) = (owned[number], context.caller as usize);
        let claimed = all.sampled.min(arriving[number]);
        // Folded recursion, or a full tree, puts an owner's samples outside its own part of the tree.
        owned[caller].add(all.part(all.sampled - claimed, all.sampled));
        owned[number] = all.part(claimed, all.sampled);
        unclaimed[number] = arriving[number] - claimed;
        arriving[caller] += unclaimed[number];
    }
    for (number, context) in contexts.iter().enumerate() {
        if number > 0 {
            let caller = context.caller as usize;
            let from_above = owned[caller].part(unclaimed[number], arriving[caller]);
            owned[number].add(from_above);
        }
        shares[number].add(owned[number].part(own_samples(number), arriving[number]));
    }
}

/// The self time of each context of `tree`.
pub fn share_out(tree: &ContextTree) -> Vec<Times> {
    let contexts = &tree.contexts;
    let sampling = Sampling::of(tree);
    let splits = Vec::from_iter(contexts.iter().map(|it| split(it, sampling)));
    let mut shares = Vec::from_iter(splits.iter().map(|split| split.kept));
    for activity in ACTIVITIES {
        let owned = splits.iter().map(|split| split.owned[activity as usize]).collect();
        flow(contexts, activity, owned, &mut shares);
    }
    let mut times = Vec::new();
    for ((context, share), split) in contexts.iter().zip(shares).zip(&splits) {
        times.push(times_of(context, share, split, sampling.interval));
    }
    // Time that the sampler has missed may belong to an owner or to any of its counted callees.
    for (number, context) in contexts.iter().enumerate().skip(1) {
        let caller = context.caller as usize;
        if sampling.is_throughout && context.counted > 0 {
            let variance = (splits[caller].unsampled / 2.0).powi(2);
            for doubted in [number, caller] {
                times[doubted].variance = times[doubted].variance.max(variance);
            }
        }
    }
    times
}

/// The times of a `context` that has got that `share`, with samples at that `interval`.
fn times_of(context: &Context, share: Share, split: &Split, interval: f64) -> Times {
    let owned = sum(context.samples.owned) + context.samples.counting as f64;
    let counted = sum(context.samples.counted);
    if owned == 0.0 && counted == 0.0 && context.counted == 0 {
        return Times::measured(context.own.0, context.waited.0);
    }
    // The number of samples in some time is about Poisson's. Even none leaves one sample's worth of doubt.
    let doubted = counted + owned.min(sum(context.samples.timed)) + interval;
    let stretch = ((share.wall - split.kept.wall) / counted.max(1.0)).max(1.0);
    let variance = (doubted * interval * stretch * stretch).max(1.0);
    let times = Times::measured(share.wall.round() as u64, share.waited.round() as u64);
    Times { variance, overhead: split.counting as u64, ..times }
}

#[cfg(test)]
mod tests {
    use luge_format::Ticks;

    use super::*;

    fn moving(ticks: u64) -> [u64; 3] {
        [0, 0, ticks]
    }

    fn timed(caller: u32, own: u64, waited: u64, timed: [u64; 3], owned: [u64; 3]) -> Context {
        let samples = Samples { timed, owned, ..Samples::default() };
        Context {
            caller,
            timed: 1,
            own: Ticks(own),
            waited: Ticks(waited),
            samples,
            ..Context::default()
        }
    }

    fn counted(caller: u32, counted: [u64; 3]) -> Context {
        let samples = Samples { counted, ..Samples::default() };
        Context { caller, counted: 1, samples, ..Context::default() }
    }

    /// The wall and processor time of the `contexts`, which follow a root and have a sample every 10 ticks.
    fn shared(contexts: &[Context]) -> Vec<(u64, u64)> {
        let all = [&[Context::default()], contexts].concat();
        let mut tree = ContextTree { contexts: all, ..ContextTree::default() };
        let sampled: f64 = contexts.iter().map(|it| all_owned(it.samples)).sum();
        tree.summary.sample_count = sampled as u64 / 10;
        share_out(&tree)[1..].iter().map(|times| (times.wall, times.cpu)).collect()
    }

    #[test]
    fn an_inner_owner_keeps_its_measured_time_within_its_own_callees() {
        let contexts = [
            timed(0, 1100, 0, moving(500), moving(500)),
            counted(1, moving(500)),
            timed(1, 1800, 0, moving(0), moving(2000)),
            counted(3, moving(1500)),
            counted(4, moving(500)),
        ];
        assert_eq!(shared(&contexts), [550, 550, 0, 1350, 450].map(|it| (it, it)));
    }

    #[test]
    fn the_time_of_counting_goes_to_no_context() {
        let mut owner = timed(0, 2000, 0, moving(500), moving(1000));
        owner.samples.counting = 500;
        assert_eq!(shared(&[owner, counted(1, moving(1000))]), [500, 1000].map(|it| (it, it)));
    }

    #[test]
    fn waits_go_to_the_samples_that_found_the_thread_stalled() {
        let contexts = [
            timed(0, 10_000, 8000, moving(0), [8000, 0, 2000]),
            counted(1, [8000, 0, 0]),
            counted(1, moving(2000)),
        ];
        assert_eq!(shared(&contexts), [(0, 0), (8000, 0), (2000, 2000)]);
    }

    #[test]
    fn the_time_before_sampling_began_stays_with_its_owner() {
        let contexts = [timed(0, 50_000, 0, moving(100), moving(900)), counted(1, moving(900))];
        assert_eq!(shared(&contexts), [49_100, 900].map(|it| (it, it)));
    }

    #[test]
    fn an_owners_samples_stand_for_its_bursts_that_were_sampled_too_late() {
        let contexts = [
            timed(0, 6000, 6000, [9000, 0, 0], moving(0)),
            timed(1, 4000, 0, moving(100), moving(900)),
            counted(2, moving(900)),
        ];
        assert_eq!(shared(&contexts), [(6000, 0), (400, 400), (3600, 3600)]);
    }

    #[test]
    fn time_reaches_samples_that_folding_has_put_outside_their_owner() {
        let contexts = [
            timed(0, 0, 0, moving(0), moving(0)),
            counted(1, moving(1000)),
            timed(1, 1000, 0, moving(0), moving(1000)),
        ];
        assert_eq!(shared(&contexts), [0, 1000, 0].map(|it| (it, it)));
    }
}
