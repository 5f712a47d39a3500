//! Each preset, on made-up records in its format. The APIs are imitated on a loopback port.

use serde_json::{Value, json};

use crate::support::{Reply, Server, Site, assert_has, assert_like, png, zip};

on_both_back_ends!(
    realworks_keeps_out_what_is_confidential_or_not_released,
    reso_follows_pages_then_asks_for_changes,
    openimmo_applies_each_agents_transfers,
    the_presets_for_files_read_them,
);

/// For each preset: a feed, its token's variable, and what is published of it. What the source marks
/// as private has `PRIVATE` or 777777 in it.
fn private_cases() -> [(&'static str, String, Option<&'static str>, Value); 8] {
    let reaxml = "<propertyList>
        <residential><agentID>A</agentID><uniqueID>1</uniqueID><vendorDetails><name>PRIVATE</name></vendorDetails>
          <price display='no'>777777</price><priceView>PRIVATE</priceView><extraFields name='lat' value='PRIVATE'/>
          <address display='0'><street>PRIVATE</street><suburb>Kew</suburb></address></residential>
        <rental><agentID>A</agentID><uniqueID>2</uniqueID><rent display='yes'>5</rent><rent display='no'>777777</rent>
          <address><suburb display='no'>PRIVATE</suburb><state>vic</state></address></rental>
        <land status='sold'><agentID>A</agentID><uniqueID>3</uniqueID>
          <soldDetails><soldPrice display='no'>777777</soldPrice><soldDate>d</soldDate></soldDetails></land>
        <land><agentID>A</agentID><uniqueID>4</uniqueID><price display='yes'>5</price><priceView>v</priceView>
          <address display='yes'><street>s</street></address><soldDetails/></land>
        <business><agentID>A</agentID><uniqueID>5</uniqueID><takings display='no'>777777</takings></business>
        </propertyList>";
    let realworks_xml = "<ObjectenLijst>
        <Object><ObjectSystemID>1</ObjectSystemID><Web><PrijsTonen>nee</PrijsTonen></Web><ObjectDetails>
          <Koop><Koopprijs>777777</Koopprijs></Koop><Huur><Huurprijs>777777</Huurprijs></Huur></ObjectDetails></Object>
        <Object><ObjectSystemID>2</ObjectSystemID><Web><PrijsTonen>ja</PrijsTonen></Web><ObjectDetails>
          <Koop><Koopprijs>5</Koopprijs></Koop></ObjectDetails></Object></ObjectenLijst>";
    let realworks = json!({"paginering": {"totaalAantal": 1}, "resultaten": [{"id": 1, "vertrouwelijk": false,
        "financieel": {"overdracht": {"koopprijsvoorvoegsel": "PRIJS_OP_AANVRAAG", "koopprijs": 777777, "huurprijs": 5}}}]});
    let reso = json!({"value": [
        {"ListingKey": "1", "InternetAddressDisplayYN": false, "StreetName": "PRIVATE", "Latitude": 7.777777, "City": "c",
         "PrivateRemarks": "PRIVATE", "Media": [
            {"MediaKey": "a", "MediaURL": "PRIVATE"}, {"MediaKey": "b", "Permission": ["IDX", "VOW"]},
            {"MediaKey": "PRIVATE", "Permission": ["Private"]}, {"MediaKey": "PRIVATE", "Permission": "Agent Only"}]},
        {"ListingKey": "2", "MlgCanUse": ["IDX"], "StreetName": "s", "Latitude": 35.227085},
        {"ListingKey": "PRIVATE 1", "InternetEntireListingDisplayYN": false},
        {"ListingKey": "PRIVATE 2", "MlgCanUse": ["VOW"]},
    ]});
    let openimmo = "<openimmo><uebertragung umfang='TEIL'/><anbieter><anbieternr>1</anbieternr><immobilie>
        <geo><ort>Ulm</ort><strasse>PRIVATE</strasse><geokoordinaten breitengrad='7.777777'/></geo>
        <kontaktperson><name>n</name><tel_privat>PRIVATE</tel_privat></kontaktperson>
        <weitere_adresse><name>PRIVATE</name></weitere_adresse>
        <preise><kaufpreis auf_anfrage='1'>777777</kaufpreis><kaufpreisbrutto>777777</kaufpreisbrutto></preise>
        <verwaltung_objekt><objektadresse_freigeben>false</objektadresse_freigeben></verwaltung_objekt>
        <verwaltung_techn><openimmo_obid>1</openimmo_obid></verwaltung_techn></immobilie></anbieter></openimmo>";
    let kyero = "<root><property><id>1</id><price>x</price><notes>PRIVATE</notes></property>
        <property><id>2</id><price>5.5</price></property></root>";
    let blm = "#HEADER#\n#DEFINITION#\nAGENT_REF^ADDRESS_1^PRICE^PRICE_QUALIFIER^~\n#DATA#\n1^PRIVATE^777777^1^~\n#END#";
    let merchant = "<rss><channel><item><g:id>1</g:id><g:cost_of_goods_sold>777777</g:cost_of_goods_sold></item></channel></rss>";
    [
        (
            "reaxml",
            reaxml.to_owned(),
            None,
            json!([
                {"price": {"@display": "no"}, "address": {"suburb": "Kew"}},
                {"rent": {"@display": "no"}, "address": {"state": "vic"}},
                {"soldDetails": {"soldDate": "d"}},
                {"price": {"#text": "5"}, "priceView": "v", "address": {"street": "s"}},
            ]),
        ),
        (
            "realworks-xml",
            realworks_xml.to_owned(),
            None,
            json!([
                {"ObjectSystemID": "1"}, {"ObjectDetails": {"Koop": {"Koopprijs": 5}, "Huur": null}},
            ]),
        ),
        (
            "realworks",
            realworks.to_string(),
            Some("REALWORKS_TOKEN"),
            json!([{"financieel": {"overdracht": {"huurprijs": 5}}}]),
        ),
        (
            "reso",
            reso.to_string(),
            Some("RESO_TOKEN"),
            json!([
                {"City": "c", "Media": [{"MediaKey": "a"}, {"MediaKey": "b"}]},
                {"StreetName": "s", "Latitude": 35.227085},
            ]),
        ),
        (
            "openimmo",
            openimmo.to_owned(),
            None,
            json!([{"geo": {"ort": "Ulm"}, "kontaktperson": {"name": "n"}}]),
        ),
        ("kyero", kyero.to_owned(), None, json!([{"price": null}, {"price": 5.5}])),
        ("blm", blm.to_owned(), None, json!([{"AGENT_REF": "1"}])),
        ("google-merchant", merchant.to_owned(), None, json!([{"g:id": "1"}])),
    ]
}

#[test]
fn no_preset_publishes_what_its_source_marks_as_private() {
    for (preset, feed, token, expected) in private_cases() {
        let site = Site::embedded();
        site.source.always(Reply::ok(feed));
        init(&site, preset, &format!("{}/feed", site.source.url), token);
        site.sync("published", json!({"rejected": u8::from(preset == "reaxml")}));
        let published = site.ok("export homes");
        assert!(!published.contains("PRIVATE") && !published.contains("777777"), "{published}");
        assert_like(&site.json("export homes"), expected);
    }
}

#[test]
fn no_mapping_for_a_site_publishes_what_is_private() {
    for (preset, feed, token, expected) in private_cases() {
        if preset == "google-merchant" {
            continue;
        }
        let site = Site::embedded();
        let homes = sync_for_site(&site, preset, feed, token);
        assert_eq!(homes.len(), expected.as_array().unwrap().len(), "{preset}");
        let shown = site.ok("export homes") + &site.ok("changes homes --since 0");
        assert!(!shown.to_uppercase().contains("PRIVATE") && !shown.contains("777777"), "{shown}");
        assert!(homes[0]["price"].is_null() && homes[0]["title"].is_string(), "{shown}");
    }
}

/// In each format: home 1 is complete, and home 2 has little but odd values.
fn site_cases() -> [(&'static str, String, Option<&'static str>, Value); 7] {
    let realworks = json!({"paginering": {"totaalAantal": 2}, "resultaten": [
        {"id": 1, "vertrouwelijk": false, "teksten": {"aanbiedingstekst": "<b>Big</b> house"},
         "adres": {"straat": "Laan", "huisnummer": {"hoofdnummer": 7}, "postcode": "1000 AA", "plaats": "ELM"},
         "financieel": {"overdracht": {"koopprijs": 250000, "status": "ONDER_BOD"}},
         "algemeen": {"aantalKamers": 4, "woonoppervlakte": 93},
         "detail": {"etages": [{"aantalSlaapkamers": 1}, {}, {"aantalSlaapkamers": 2}]},
         "media": [{"soort": "FOTO", "vrijgave": true, "link": "a.jpg"}, {"soort": "DOCUMENT", "vrijgave": true, "link": "d"}]},
        {"id": 2, "vertrouwelijk": false, "adres": {"plaats": ""}, "algemeen": {"aantalKamers": "some"},
         "financieel": {"overdracht": {"koopprijs": "POA"}}}]});
    let realworks_xml = "<ObjectenLijst><Object><ObjectSystemID>1</ObjectSystemID><ObjectDetails>
        <Adres><Nederlands><Straatnaam>Laan</Straatnaam><Huisnummer>7</Huisnummer><Woonplaats>ELM</Woonplaats></Nederlands></Adres>
        <Koop><Koopprijs>250000</Koopprijs></Koop><Aanbiedingstekst><b>Big</b> house</Aanbiedingstekst></ObjectDetails>
        <Wonen><Verdiepingen><AantalSlaapKamers>3</AantalSlaapKamers></Verdiepingen></Wonen>
        <MediaLijst><Media><Groep>Foto</Groep><URL>a.jpg</URL></Media></MediaLijst></Object>
        <Object><ObjectSystemID>2</ObjectSystemID><ObjectDetails><Adres/><Koop><Koopprijs>POA</Koopprijs></Koop></ObjectDetails>
        <MediaLijst/></Object></ObjectenLijst>";
    let reso = json!({"value": [
        {"ListingKey": "1", "StreetNumber": "7", "StreetName": "Lane", "City": "Elm", "ListPrice": 250000, "BedroomsTotal": 3,
         "LivingArea": 1000, "Latitude": 35.25, "StandardStatus": "Closed", "PublicRemarks": "Big house",
         "Media": [{"MediaKey": "a", "MediaURL": "a.jpg"}]},
        {"ListingKey": "2", "City": "", "ListPrice": "POA", "LivingArea": "", "Media": null}]});
    let openimmo = "<openimmo><uebertragung umfang='TEIL'/><anbieter><anbieternr>1</anbieternr><immobilie>
        <geo><ort>Elm</ort><strasse>Weg</strasse><land iso_land='DEU'/></geo><preise><kaufpreis>250000.00</kaufpreis></preise>
        <flaechen><wohnflaeche>92,5</wohnflaeche><anzahl_schlafzimmer>3.00</anzahl_schlafzimmer></flaechen>
        <freitexte><objektbeschreibung>Big house</objektbeschreibung></freitexte>
        <anhaenge><anhang gruppe='BILD'><daten><pfad>a.jpg</pfad></daten></anhang></anhaenge>
        <verwaltung_techn><openimmo_obid>1</openimmo_obid></verwaltung_techn></immobilie>
        <immobilie><geo><ort/></geo><preise><kaufpreis>POA</kaufpreis></preise><anhaenge><anhang/></anhaenge>
        <verwaltung_techn><openimmo_obid>2</openimmo_obid></verwaltung_techn></immobilie></anbieter></openimmo>";
    let kyero = "<root><property><id>1</id><price>250000</price><type>villa</type><town>elm</town><beds>3</beds>
        <desc><en>Big house</en></desc><images><image id='1'><url>a.jpg</url></image></images></property>
        <property><id>2</id><price>POA</price><town/><beds>-</beds><desc><en><br/></en></desc><images/></property></root>";
    let blm = "#HEADER#\n#DEFINITION#\nAGENT_REF^ADDRESS_2^DISPLAY_ADDRESS^TOWN^PRICE^BEDROOMS^DESCRIPTION^MEDIA_IMAGE_00^MEDIA_IMAGE_60^~
#DATA#\n1^Lane^Lane, Elm^Elm^250,000^3^<b>Big</b> house^a.jpg^chart.png^~\n2^Lane^^^POA^some^^^^~\n#END#";
    let reaxml = "<propertyList><residential status='current'><agentID>A</agentID><uniqueID>1</uniqueID>
        <price display='yes'>250000</price><address><street>Lane</street><suburb display='yes'>ELM</suburb></address>
        <features><bedrooms>3</bedrooms></features><buildingDetails><area unit='square'>10</area></buildingDetails>
        <description>Big house</description><images><img id='m' url='a.jpg'/><img id='a'/></images></residential>
        <land><agentID>A</agentID><uniqueID>2</uniqueID><price>POA</price><address><suburb display='yes'/></address>
        <buildingDetails><area unit='square'/></buildingDetails><images/></land></propertyList>";
    [
        (
            "realworks",
            realworks.to_string(),
            Some("REALWORKS_TOKEN"),
            json!({"street": "Laan 7", "status": "under_offer"}),
        ),
        (
            "realworks-xml",
            realworks_xml.to_owned(),
            None,
            json!({"street": "Laan 7", "slug": "elm-1"}),
        ),
        (
            "reso",
            reso.to_string(),
            Some("RESO_TOKEN"),
            json!({"area": 92.9, "latitude": 35.25, "status": "sold"}),
        ),
        ("openimmo", openimmo.to_owned(), None, json!({"area": 92.5, "country": "DE"})),
        ("kyero", kyero.to_owned(), None, json!({"title": "Villa, Elm"})),
        ("blm", blm.to_owned(), None, json!({"street": "Lane"})),
        ("reaxml", reaxml.to_owned(), None, json!({"area": 92.9, "slug": "a-1"})),
    ]
}

#[test]
fn every_property_preset_gives_a_site_the_same_fields() {
    let names = "id title street postcode town country latitude longitude offer status price currency period \
                 rooms bedrooms area description photos slug listed price_before price_changed_at";
    let numbers = ["latitude", "longitude", "price", "rooms", "bedrooms", "area"];
    let never_null = ["id", "title", "offer", "status", "currency", "photos", "slug", "listed"];
    for (preset, feed, token, expected) in site_cases() {
        let site = Site::embedded();
        let homes = sync_for_site(&site, preset, feed, token);
        let id = if preset == "reaxml" { "A:1" } else { "1" };
        let photos = &site.json(&format!("why homes {id}"))[0]["photos"];
        assert_eq!(photos["failures"][0]["name"], "a.jpg", "{preset}");
        assert_eq!(homes.len(), 2, "{preset}");
        for home in homes.iter().map(|home| home.as_object().unwrap()) {
            assert_eq!(Vec::from_iter(home.keys().cloned()).join(" "), names, "{preset}");
            for (name, value) in home {
                let fits = match value {
                    Value::Null => !never_null.contains(&name.as_str()),
                    _ if name == "photos" => value.is_array(),
                    _ if numbers.contains(&name.as_str()) => value.is_number(),
                    _ => value.as_str().is_some_and(|text| !text.is_empty()),
                };
                assert!(fits, "{preset}: {name} is {value}");
            }
        }
        let common = json!({"town": "Elm", "offer": "sale", "price": 250000, "bedrooms": 3, "description": "Big house"});
        assert_like(&homes[0], common);
        assert_like(&homes[0], expected);
        assert_like(&homes[1], json!({"street": null, "town": null, "price": null, "photos": []}));
    }
}

#[test]
fn a_site_keeps_nothing_of_a_price_or_an_address_that_is_hidden_later() {
    let site = Site::embedded();
    let listing = |display: &str, price: u32| {
        format!(
            "<propertyList><land status='current'><agentID>A</agentID><uniqueID>1</uniqueID><price display='{display}'>{price}</price>
             <address display='{display}'><street>PRIVATE</street><suburb display='{display}'>PRIVATE</suburb></address></land></propertyList>"
        )
    };
    sync_for_site(&site, "reaxml", listing("yes", 777_777), None);
    site.source.always(Reply::ok(listing("yes", 777_776)));
    site.ok("sync");
    assert_like(&site.json("export homes"), json!([{"price_before": 777_777}]));
    site.source.always(Reply::ok(listing("no", 777_776)));
    site.ok("sync");
    let published = site.ok("export homes").to_uppercase();
    assert!(!published.contains("PRIVATE") && !published.contains("77777"), "{published}");
}

#[test]
fn the_photos_of_an_openimmo_transfer_come_out_of_its_zip() {
    let site = Site::embedded();
    let (_, xml, ..) = site_cases().into_iter().find(|(preset, ..)| *preset == "openimmo").unwrap();
    site.drop_file("1.zip", zip(&[("export.xml", xml.as_bytes()), ("A.JPG", &png(2000, 1000, 1))]));
    init(&site, "openimmo --site", "incoming/*.zip", None);
    site.ok("sync");
    let photos = &site.json("get homes 1")[0]["photos"];
    assert_like(photos, json!([{"width": 2000, "height": 1000}]));
    let card =
        image::open(site.path(&format!("public{}", photos[0]["card"].as_str().unwrap()))).unwrap();
    assert_eq!((card.width(), card.height()), (640, 320));
    assert_like(
        &site.json("runs homes")[1],
        json!({"kind": "photos", "children": {"photo": {"inserted": 1}}}),
    );
}

#[test]
fn realworks_is_asked_for_large_photos() {
    let (site, host) = (Site::embedded(), Server::start());
    host.always(Reply::ok(png(40, 20, 1)));
    let [(preset, feed, token, _), ..] = site_cases();
    site.source.always(Reply::ok(feed.replace("a.jpg", &format!("{}/a.jpg?check=1", host.url))));
    init(&site, &format!("{preset} --site"), &format!("{}/feed", site.source.url), token);
    let config = std::fs::read_to_string(site.path("feedflip.toml")).unwrap();
    let hosts = format!("hosts = ['{}']", host.url.strip_prefix("http://").unwrap());
    site.configure_whole(&config.replace("hosts = []", &hosts));
    site.ok("sync");
    let asked = Vec::from_iter(host.requests().into_iter().map(|request| request.path));
    assert_eq!(asked, ["/a.jpg?check=1&height=1200&width=1600"]);
}

#[test]
fn only_a_property_preset_has_a_mapping_for_a_site() {
    let site = Site::embedded();
    assert_has(site.fails(2, "init a.xml --config new.toml --site"), "--preset");
    let refusal = site.fails(2, "init a.xml --config new.toml --preset google-merchant --site");
    assert_has(refusal, "is not a property preset");
    assert!(!site.path("new.toml").exists());
}

/// Publishes `feed` under the preset with `--site`, and returns the objects.
fn sync_for_site(site: &Site, preset: &str, feed: String, token: Option<&str>) -> Vec<Value> {
    site.source.always(Reply::ok(feed));
    init(site, &format!("{preset} --site"), &format!("{}/feed", site.source.url), token);
    site.ok("config check");
    site.ok("sync");
    site.json("export homes").as_array().unwrap().clone()
}

/// Dropped files are taken at once, and `token` is where this back end keeps secrets.
fn init(site: &Site, preset: &str, source: &str, token: Option<&str>) {
    let writer = Site::embedded();
    let notes = writer.ok(&format!("init {source} --name homes --preset {preset}"));
    let mut text = std::fs::read_to_string(writer.path("feedflip.toml")).unwrap();
    if let Some(variable) = token {
        assert_has(notes, &format!("Set {variable}"));
        text = text.replace(&format!("${{{variable}}}"), &site.secret("TOKEN-VALUE"));
    }
    site.configure_whole(&text.replace("files = \"each\"", "files = \"each\"\nsettle = \"0s\""));
}

fn realworks_keeps_out_what_is_confidential_or_not_released(site: &Site) {
    let media = |number: u8, is_released: bool| json!({"volgnummer": number, "vrijgave": is_released, "link": format!("m{number}")});
    let object = |id: u8, more: Value| {
        let mut object = json!({"id": id, "actief": true, "vertrouwelijk": false, "tijdstipLaatsteWijziging": "2026-01-02 03:04:05"});
        object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        object
    };
    let objects = [
        object(
            1,
            json!({"media": [media(3, true), media(1, false), media(2, true), {"link": "m4"}], "relaties": {}}),
        ),
        object(2, json!({"vertrouwelijk": true})),
        object(3, json!({"vertrouwelijk": null})),
        object(4, json!({"actief": false})),
        object(5, json!({"financieel": {"overdracht": {"status": "INGETROKKEN"}}})),
        object(6, json!({"media": null})),
    ];
    site.source.respond(move |request| {
        if request.headers["authorization"] != "rwauth TOKEN-VALUE" || request.param("actief").unwrap() != "all" {
            return Reply::status(403, "");
        }
        Reply::json(match request.param("vanaf") {
            None => json!({"resultaten": objects[..3], "paginering": {"totaalAantal": 6, "volgende": "?actief=all&vanaf=3"}}),
            Some(_) => json!({"resultaten": objects[3..], "paginering": {"totaalAantal": 6}}),
        })
    });
    init(
        site,
        "realworks",
        &format!("{}/wonen/v3/objecten", site.source.url),
        Some("REALWORKS_TOKEN"),
    );
    site.sync("published", json!({"inserted": 2, "filtered": 4}));
    let published = json!([{"id": 1, "media": [{"link": "m2"}, {"link": "m3"}], "relaties": null}, {"id": 6, "media": []}]);
    assert_like(&site.json("export homes"), published);
}

fn reso_follows_pages_then_asks_for_changes(site: &Site) {
    let listing = |key: &str, day: u8, can_view: bool| json!({"ListingKey": key, "ModificationTimestamp": format!("2025-01-0{day}T00:00:00Z"), "MlgCanView": can_view});
    site.source.respond(move |request| {
        assert_eq!(request.headers["authorization"], "Bearer TOKEN-VALUE");
        Reply::json(
            match (request.param("$filter").or(request.param("%24filter")), request.param("skip")) {
                (Some(filter), _) => {
                    assert_has(
                        filter.replace('+', " "),
                        "ModificationTimestamp ge 2025-01-01T23:55:00Z",
                    );
                    json!({"value": [listing("a", 3, false)]})
                }
                (None, None) => {
                    json!({"value": [listing("a", 1, true)], "@odata.nextLink": "?skip=1"})
                }
                (None, Some(_)) => json!({"value": [listing("b", 2, true)]}),
            },
        )
    });
    init(site, "reso", &format!("{}/v2/Property", site.source.url), Some("RESO_TOKEN"));
    site.sync("published", json!({"inserted": 2}));
    site.sync("published", json!({"seen": 1, "deleted": 1, "total": 1}));
}

fn openimmo_applies_each_agents_transfers(site: &Site) {
    let transfer = |name: &str, extent: &str, agent: u8, homes: &[(&str, &str)]| {
        let home = |(id, action): &(&str, &str)| {
            format!(
                "<immobilie><verwaltung_techn><aktion aktionart='{action}'/><openimmo_obid>{id}</openimmo_obid></verwaltung_techn></immobilie>"
            )
        };
        let homes = String::from_iter(homes.iter().map(home));
        let xml = format!(
            "<openimmo><uebertragung umfang='{extent}'/><anbieter><anbieternr>{agent}</anbieternr>{homes}</anbieter></openimmo>"
        );
        site.drop_file(name, zip(&[("photo.jpg", b"x"), ("transfer.xml", xml.as_bytes())]));
    };
    transfer("1.zip", "VOLL", 1, &[("a", "CHANGE"), ("b", "CHANGE"), ("c", "CHANGE")]);
    transfer("2.zip", "VOLL", 2, &[("d", "CHANGE"), ("e", "CHANGE")]);
    transfer("3.zip", "TEIL", 1, &[("a", "delete")]);
    transfer("4.zip", "VOLL", 2, &[("d", "CHANGE")]);
    let source = if site.emulator.is_some() {
        site.incoming()
    } else {
        site.path("incoming").display().to_string()
    };
    init(site, "openimmo", &format!("{source}/*.zip"), None);
    site.sync("published", json!({"inserted": 5, "deleted": 2, "total": 3}));
}

fn the_presets_for_files_read_them(site: &Site) {
    let realworks = "<ObjectenLijst><Object><ObjectSystemID>1</ObjectSystemID><MediaLijst><Media><URL>u</URL></Media></MediaLijst></Object>
        <Object><ObjectSystemID>2</ObjectSystemID><ObjectDetails><StatusBeschikbaarheid><Status>Ingetrokken</Status></StatusBeschikbaarheid></ObjectDetails></Object></ObjectenLijst>";
    let kyero = "<root><kyero/><property><id>1</id><date>2026-01-02 03:04:05</date><price>95000</price><images><image id='1'><url>u</url></image></images></property></root>";
    let blm = "#HEADER#\nEOF : '^'\nEOR : '~'\n#DEFINITION#\nAGENT_REF^PRICE^UPDATE_DATE^PUBLISHED_FLAG^~\n#DATA#\n1^5^^1^~\n2^5^03/04/2026^0^~\n#END#";
    let merchant = "<rss xmlns:g='g'><channel><title>t</title><item><g:id>1</g:id><g:additional_image_link>u</g:additional_image_link></item></channel></rss>";
    for (preset, bytes, object) in [
        (
            "realworks-xml",
            zip(&[("w.xsd", b"x"), ("w.xml", realworks.as_bytes())]),
            json!({"MediaLijst": {"Media": [{"URL": "u"}]}}),
        ),
        ("kyero", kyero.into(), json!({"price": 95000, "images": {"image": [{"url": "u"}]}})),
        ("blm", blm.into(), json!({"PRICE": 5})),
        ("google-merchant", merchant.into(), json!({"g:additional_image_link": ["u"]})),
    ] {
        site.source.always(Reply::ok(bytes));
        init(site, preset, &format!("{}/feed", site.source.url), None);
        site.sync("published", json!({"rejected": 0}));
        assert_like(&site.json("export homes"), json!([object]));
    }

    init(site, "reaxml", &format!("{}/feed", site.source.url), None);
    let listing = |status: &str, minute: u8, more: &str| {
        let listing = format!(
            "<land modTime='2026-01-02-03:{minute}:00' status='{status}'><agentID>A</agentID><uniqueID>7</uniqueID>{more}</land>"
        );
        site.source
            .always(Reply::ok(format!("<propertyList password='p'>{listing}</propertyList>")));
    };
    listing("current", 10, "<price>5</price>");
    site.sync("published", json!({"inserted": 1}));
    listing("sold", 11, "");
    site.sync("published", json!({"updated": 1}));
    assert_like(
        &site.json("get homes A:7"),
        json!([{"#name": "land", "@status": "sold", "price": "5"}]),
    );
    listing("withdrawn", 12, "");
    site.sync("published", json!({"deleted": 1}));
}
