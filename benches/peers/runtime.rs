//! The benchmark is not asynchronous, but some of what it calls is.

#[tokio::main(flavor = "current_thread")]
pub async fn block_on<T>(work: impl Future<Output = T>) -> T {
    work.await
}
