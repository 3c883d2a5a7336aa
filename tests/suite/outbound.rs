//! Calling someone else's API.

use std::collections::VecDeque;
use std::env;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use http::StatusCode;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use weir::client::{Client, Pacer};

use crate::support::client::http_client;
use crate::support::process::{Process, Weir};
use crate::support::project_file;

type Reply = (u16, Option<String>);

/// Answers `/work` as `reply` says, and hands out `jobs` at `/next`. Returns its URL and its log.
async fn mock(
    jobs: usize,
    reply: impl FnMut() -> Reply + Send + 'static,
) -> (String, Arc<Mutex<Vec<(Instant, u16)>>>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let reply = Arc::new(Mutex::new(reply));
    let jobs = Arc::new(Mutex::new(0..jobs));
    let written = log.clone();
    let work = async move || {
        let (status, retry_after) = reply.lock().unwrap()();
        written.lock().unwrap().push((Instant::now(), status));
        (
            StatusCode::from_u16(status).unwrap(),
            retry_after.map(|wait| [("retry-after", wait)]),
            "",
        )
            .into_response()
    };
    let next = async move || {
        if jobs.lock().unwrap().next().is_some() {
            StatusCode::OK
        } else {
            StatusCode::GONE
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new()
                .route("/next", axum::routing::get(next))
                .fallback(work),
        )
        .into_future(),
    );
    (url, log)
}

fn scripted(replies: impl IntoIterator<Item = Reply>) -> impl FnMut() -> Reply {
    let mut replies: VecDeque<_> = replies.into_iter().collect();
    move || replies.pop_front().unwrap_or((200, None))
}

fn paced(grpc: u16, tune: impl FnOnce(&mut Pacer)) -> ClientWithMiddleware {
    let weir = Client::connect(&format!("http://127.0.0.1:{grpc}"), "outbound")
        .unwrap()
        .timeout(Duration::from_secs(5));
    let mut pacer = Pacer::new(weir, "mock");
    tune(&mut pacer);
    ClientBuilder::new(http_client()).with(pacer).build()
}

fn quick_weir() -> Weir {
    Weir::start(
        &project_file("config/outbound.yaml").replace("19/2s", "1000/s"),
        &[],
    )
}

#[tokio::test]
async fn retry_after_pauses_the_whole_fleet() {
    let in_three_seconds = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    for wait in [None, Some("2")] {
        let weir = quick_weir();
        let (url, log) = mock(
            0,
            scripted([(429, Some(wait.map_or_else(in_three_seconds, String::from)))]),
        )
        .await;
        let told = paced(weir.grpc, |_| {});
        let other = paced(weir.grpc, |_| {});
        // A POST without an idempotency key is not retried, but the other workers still pause.
        assert_eq!(told.post(&url).send().await.unwrap().status(), 429);
        assert_eq!(other.get(&url).send().await.unwrap().status(), 200);
        let log = log.lock().unwrap();
        assert!(
            log.len() == 2 && log[1].0 - log[0].0 > Duration::from_millis(1900),
            "{wait:?}: {log:?}"
        );
    }
}

#[tokio::test]
async fn only_safe_requests_are_repeated() {
    let weir = quick_weir();
    let client = paced(weir.grpc, |pacer| pacer.backoff = Duration::from_millis(5));
    let cases = [
        ("POST", None, 503, 1),
        ("PATCH", None, 503, 1),
        ("POST", Some("k1"), 503, 3),
        ("PUT", None, 502, 3),
        ("GET", None, 429, 3),
        ("GET", None, 404, 1),
    ];
    for (method, key, status, sent) in cases {
        let (url, log) = mock(0, scripted([(status, None), (status, None)])).await;
        let mut request = client.request(method.parse().unwrap(), url);
        if let Some(key) = key {
            request = request.header("idempotency-key", key);
        }
        let answer = request.body("payload").send().await.unwrap();
        assert_eq!(
            (answer.status().as_u16(), log.lock().unwrap().len()),
            (if sent == 1 { status } else { 200 }, sent),
            "{method} {status}"
        );
    }
}

#[tokio::test]
async fn retries_have_a_budget_and_failures_open_the_circuit() {
    let weir = quick_weir();
    let (url, log) = mock(0, || (429, None)).await;
    let client = paced(weir.grpc, |pacer| pacer.backoff = Duration::from_millis(1));
    for _ in 0..50 {
        assert_eq!(client.get(&url).send().await.unwrap().status(), 429);
    }
    assert!(
        (60..=72).contains(&log.lock().unwrap().len()),
        "without a budget there would be 200"
    );

    let (url, log) = mock(0, scripted(vec![(500, None); 5])).await;
    let client = paced(weir.grpc, |pacer| {
        pacer.attempts = 1;
        pacer.cooling = Duration::from_millis(500);
    });
    for _ in 0..5 {
        assert_eq!(client.get(&url).send().await.unwrap().status(), 500);
    }
    assert!(
        client
            .get(&url)
            .send()
            .await
            .unwrap_err()
            .to_string()
            .contains("left alone")
            && log.lock().unwrap().len() == 5
    );
    crate::support::within(3, "a trial closes the circuit", async || {
        client.get(&url).send().await.is_ok()
    })
    .await;
    assert_eq!(client.get(&url).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn calls_in_flight_are_capped() {
    let weir = quick_weir();
    let (url, _) = mock(0, || (200, None)).await;
    let client = paced(weir.grpc, |pacer| {
        pacer.patience = Duration::from_millis(400)
    });
    let held = join_all((0..25).map(|_| client.get(&url).send())).await;
    assert_eq!(held.iter().flatten().count(), 20);
    assert!(
        held.iter()
            .flatten()
            .all(|response| response.url().as_str().starts_with(&url))
    );
    let bodies: Vec<_> = held
        .into_iter()
        .flatten()
        .map(reqwest::Body::from)
        .collect();
    assert!(
        client.get(&url).send().await.is_err(),
        "a body that is still being read holds its slot"
    );
    drop(bodies);
    crate::support::within(3, "slots come back with the responses", async || {
        client.get(&url).send().await.is_ok()
    })
    .await;
}

/// Runs ten workers, each of which tries a job again until it is done. `grpc` is weir's port, or 0
/// for workers without the middleware.
async fn work(url: &str, grpc: u16) {
    let worker = async |_| {
        let plain = http_client();
        let client = if grpc == 0 {
            ClientBuilder::new(http_client()).build()
        } else {
            paced(grpc, |_| {})
        };
        while plain
            .get(format!("{url}/next"))
            .send()
            .await
            .unwrap()
            .status()
            == 200
        {
            while client
                .put(format!("{url}/work"))
                .send()
                .await
                .unwrap()
                .status()
                != 200
            {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    };
    join_all((0..10).map(worker)).await;
}

/// The five worker processes are this same test, started again with `WEIR_TEST_WORKER` set.
#[tokio::test]
async fn fifty_workers_stay_under_the_apis_limit() {
    if let Some((url, grpc)) = env::var("WEIR_TEST_WORKER")
        .ok()
        .as_deref()
        .and_then(|task| task.split_once(' '))
    {
        return work(url, grpc.parse().unwrap()).await;
    }
    let weir = Weir::start(&project_file("config/outbound.yaml"), &[]);
    for grpc in [0, weir.grpc] {
        let mut served = VecDeque::<Instant>::new();
        let ten_a_second = move || {
            served.retain(|at| at.elapsed() < Duration::from_secs(1));
            let has_room = served.len() < 10;
            if has_room {
                served.push_back(Instant::now());
                (200, None)
            } else {
                (429, Some("1".into()))
            }
        };
        let (url, log) = mock(120, ten_a_second).await;
        let workers = [(); 5].map(|()| {
            let mut process = Process::start(|_| {
                let mut command = std::process::Command::new(env::current_exe().unwrap());
                command
                    .arg("fifty_workers")
                    .env("WEIR_TEST_WORKER", format!("{url} {grpc}"));
                command
            });
            tokio::task::spawn_blocking(move || {
                assert!(process.wait().success(), "{}", process.output())
            })
        });
        futures_util::future::try_join_all(workers).await.unwrap();

        let log = log.lock().unwrap();
        let refused =
            log.iter().filter(|(_, status)| *status == 429).count() as f64 / log.len() as f64;
        let rate = 119.0 / (log[log.len() - 1].0 - log[0].0).as_secs_f64();
        println!(
            "{} the middleware: {} calls, {:.1}% refused, {rate:.2} jobs a second",
            if grpc == 0 { "without" } else { "with" },
            log.len(),
            refused * 100.0
        );
        assert!(if grpc == 0 {
            refused > 0.5
        } else {
            refused < 0.01 && rate >= 9.0
        });
    }
}

#[tokio::test]
async fn nothing_is_sent_while_weir_is_down() {
    let (url, log) = mock(0, || (200, None)).await;
    let client = paced(crate::support::process::free_port(), |pacer| {
        pacer.patience = Duration::ZERO
    });
    assert!(client.get(url).send().await.is_err() && log.lock().unwrap().is_empty());
}
