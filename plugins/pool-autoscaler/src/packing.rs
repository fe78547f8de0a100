//! How many new nodes the jobs take. Where the host has not placed them, it is first fit, largest first.

use quarterdeck_sdk::pool_sizing::{NodeState, Pool};
use quarterdeck_sdk::{Amount, Instant, simulation};

/// A pending pod, or a claim that has no node yet.
pub struct Job {
    pub created: Instant,
    pub priority: i32,
    /// In the order of the pool's `room`. `None` for a claim, which takes a whole node.
    needs: Option<Vec<i64>>,
}

/// The jobs that no booting node takes, and how many new nodes they need.
pub fn shortfall(pool: &Pool) -> (Vec<Job>, u32) {
    let booting = pool.nodes.iter().filter(|node| node.state == NodeState::Booting);
    let mut bins = Bins::new(pool, booting.map(|node| &node.free[..]));
    let Some(shortfall) = simulation::pool_shortfall() else {
        let mut jobs = jobs(pool);
        jobs.retain(|job| !bins.place(job));
        let nodes = nodes_for(pool, &jobs, pool.maximum);
        return (jobs, nodes);
    };
    let mut jobs = Vec::from_iter(claims(pool).filter(|job| !bins.place(job)));
    let nodes = shortfall.nodes.saturating_add(jobs.len() as u32);
    let pods = shortfall.pods.iter().filter_map(|&at| pool.pending.get(at as usize));
    jobs.extend(pods.map(|pod| Job { created: pod.created, priority: pod.priority, needs: None }));
    (jobs, nodes)
}

fn claims(pool: &Pool) -> impl Iterator<Item = Job> {
    let claims = pool.claims.iter().filter(|claim| claim.node.is_none());
    claims.map(|claim| Job { created: claim.created, priority: 0, needs: None })
}

/// Claims first, and then by the largest share of a node that each takes.
fn jobs(pool: &Pool) -> Vec<Job> {
    let pods = pool.pending.iter().map(|pod| {
        let needs =
            pool.room.iter().map(|it| if it.name == "pods" { 1 } else { pod.request(&it.name) });
        Job { created: pod.created, priority: pod.priority, needs: Some(needs.collect()) }
    });
    let mut jobs: Vec<_> = claims(pool).chain(pods).collect();
    jobs.sort_by_cached_key(|job| {
        let shares = job
            .needs
            .iter()
            .flatten()
            .zip(&pool.room)
            .map(|(&need, it)| need as f64 / it.value as f64);
        let largest = shares.reduce(f64::max).unwrap_or(f64::MAX);
        std::cmp::Reverse(largest.to_bits())
    });
    jobs
}

/// How many new nodes these jobs take, up to `most`.
fn nodes_for(pool: &Pool, jobs: &[Job], most: u32) -> u32 {
    let mut bins = Bins::new(pool, std::iter::empty());
    for job in jobs {
        if bins.used.len() >= most as usize {
            break;
        }
        if !bins.place(job) {
            bins.add(&pool.room);
            bins.place(job);
        }
    }
    bins.used.len() as u32
}

struct Bins<'a> {
    pool: &'a Pool,
    /// One row for each bin.
    free: Vec<i64>,
    used: Vec<bool>,
    /// The last job's needs, and the first bin that may still fit the same again.
    last: (Option<Vec<i64>>, usize),
}

impl<'a> Bins<'a> {
    fn new<'b>(pool: &'a Pool, rooms: impl Iterator<Item = &'b [Amount]>) -> Self {
        let mut bins = Self { pool, free: Vec::new(), used: Vec::new(), last: (None, 0) };
        rooms.for_each(|room| bins.add(room));
        bins
    }

    /// Returns whether it fitted.
    fn place(&mut self, job: &Job) -> bool {
        if self.last.0 != job.needs {
            self.last = (job.needs.clone(), 0);
        }
        let rows = self.free.chunks_exact_mut(self.pool.room.len().max(1)).zip(&mut self.used);
        for (free, used) in rows.skip(self.last.1) {
            match &job.needs {
                None if !*used => free.fill(-1),
                Some(needs) if needs.iter().zip(&*free).all(|(need, free)| need <= free) => {
                    free.iter_mut().zip(needs).for_each(|(free, need)| *free -= need);
                }
                _ => {
                    self.last.1 += 1;
                    continue;
                }
            }
            *used = true;
            return true;
        }
        false
    }

    fn add(&mut self, room: &[Amount]) {
        let amount = |resource: &Amount| {
            room.iter().find(|it| it.name == resource.name).map_or(0, |it| it.value)
        };
        self.free.extend(self.pool.room.iter().map(amount));
        self.used.push(false);
    }
}
