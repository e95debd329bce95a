//! Results for a program. A figure that was not measured is `null`.

use serde_json::{Map, Value, json};

use super::text::doubts;
use super::{Point, Varied, Verb};
use crate::{Class, ClassOutcomes, Latencies, Outcome, PERCENTILES, Series, Spread};

/// Each has its ratios to the first.
pub fn servers(all: &[Series]) -> Value {
    let server = |series: &Series| {
        let ratio = |figure: &dyn Fn(&Outcome) -> Option<f64>| {
            let ratio = series.ratio_to(&all[0], figure);
            json!(ratio.map(|Spread { low, median, high }| {
                json!({ "q1": low, "median": median, "q3": high })
            }))
        };
        let tail = |verb: Verb| percentiles(|percentile| ratio(&verb.percentile_us(percentile)));
        json!({
            "name": series.name,
            "total": outcome(&series.total()),
            "rounds": Value::from_iter(series.rounds.iter().map(outcome)),
            "dropped_rounds": series.dropped,
            "doubts": doubt_names(series),
            "ratios": {
                "requests_per_second": ratio(&|round| Some(round.per_second())),
                "server_cpu_us_per_key": ratio(&Outcome::server_cpu_us),
                "get_us": tail(Verb::Get),
                "set_us": tail(Verb::Set),
            },
        })
    };
    all.iter().map(server).collect()
}

pub fn points(varied: Varied, points: &[Point]) -> Value {
    let point = |Point { value, servers: all }: &Point| match varied {
        Varied::Rate => json!({ "rate": value, "servers": servers(all) }),
        Varied::Connections => json!({ "connections": *value as u64, "servers": servers(all) }),
    };
    points.iter().map(point).collect()
}

pub fn classes(classes: &[Class], outcomes: &ClassOutcomes) -> Value {
    let each = classes.iter().zip(outcomes.series(classes)).map(|(class, series)| {
        let mut figures = outcome(&series.total());
        figures["name"] = json!(class.name);
        figures["server"] = json!(class.target.name);
        figures["connections"] = json!(class.clients.connections);
        figures["doubts"] = doubt_names(&series);
        figures
    });
    json!({ "classes": Value::from_iter(each), "total": outcome(&outcomes.total) })
}

fn doubt_names(series: &Series) -> Value {
    doubts(series).map(|doubt| doubt.name).collect()
}

fn outcome(outcome: &Outcome) -> Value {
    json!({
        "seconds": outcome.elapsed.as_secs_f64(),
        "requests": outcome.answered,
        "requests_per_second": outcome.per_second(),
        "offered_per_second": outcome.offered_per_second,
        "hits": outcome.hits,
        "misses": outcome.misses,
        "sets": outcome.sets_stored,
        "errors": outcome.errors,
        "unsent": outcome.unsent,
        "get_us": latencies(&outcome.gets),
        "set_us": latencies(&outcome.sets),
        "server_cpu_us_per_key": outcome.server_cpu_us(),
        "generator_busy_share": outcome.busy_share(),
        "generator_late_us": latencies(&outcome.lateness),
        "stolen_share": outcome.lost_share(),
    })
}

fn latencies(latencies: &Latencies) -> Value {
    let mut figures = percentiles(|percentile| latencies.percentile_us(percentile).into());
    figures["count"] = latencies.count().into();
    figures["mean"] = latencies.mean_us().into();
    figures["max"] = latencies.percentile_us(100.0).into();
    figures
}

fn percentiles(figure: impl Fn(f64) -> Value) -> Value {
    Map::from_iter(PERCENTILES.map(|percentile| (format!("p{percentile}"), figure(percentile))))
        .into()
}
