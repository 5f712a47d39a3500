//! Strips the currency from an amount, as in `€ 250` or `15.00 USD`.

const SIGNS: &str = "€$£¥₹₩₽₺₪₫₴₦₱฿";

/// Written before or after an amount in place of a sign.
const ABBREVIATIONS: &str = "US$ AU$ CA$ NZ$ HK$ A$ C$ R$ S$ kr. kr zł Kč Ft Fr.";

/// The ISO 4217 codes. Accepting any three capitals would read `2 MIO` (2 million) as 2.
const CODES: &str = "\
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP \
    BYN BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP \
    GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS \
    KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR \
    MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF \
    SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD \
    TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG";

/// `amount` without the currency and the spaces around it.
pub(super) fn trim(amount: &str) -> &str {
    let is_padding = |c: char| c.is_whitespace() || SIGNS.contains(c);
    // Most amounts have no letters, and are spared the search.
    if !amount.contains(char::is_alphabetic) {
        return amount.trim_matches(is_padding);
    }
    let amount = amount.trim();
    let mut names = CODES.split(' ').chain(ABBREVIATIONS.split(' '));
    let bare = names.find_map(|name| amount.strip_prefix(name).or(amount.strip_suffix(name)));
    bare.unwrap_or(amount).trim_matches(is_padding)
}
