//! What the fuzz targets share. `fuzz/run` runs them.

use std::sync::OnceLock;

use feedflip_core::config::{Bundle, Config};

/// Reads `input`, packed or not, by a feed with these `keys`. The limits are small enough for a
/// fuzzer to get past them.
pub fn check(keys: &str, input: &[u8]) {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    let config = CONFIG.get_or_init(|| {
        let limits = "limits = { record_size = '300B', depth = 8, unpacked_size = '100kB' }";
        let text = format!("[feeds.any]\nsource = 'any'\nid = 'id'\n{limits}\n{keys}");
        let bundle = Bundle::gather("a target", &text, |_| Err(String::new()));
        bundle.and_then(|bundle| bundle.config()).expect("its keys are valid")
    });
    for feed in config.feeds.values() {
        feedflip_connectors::check_alike(input, feed, input.len() as u64);
    }
}
