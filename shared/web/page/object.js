// One object: why it is there or not, its history, and its content.

import { json, text, url } from "./api.js";
import { badge, card, element, faint, link, moment, notice, row, sentence, table } from "./parts.js";

const MAX_FIELDS = 500;

const STATES = {
  published: ["good", "Published"],
  rejected: ["bad", "Rejected"],
  filtered: ["quiet", "Left out by a filter"],
  withdrawn: ["quiet", "Withdrawn"],
  lingering: ["warn", "No longer in the source, lingering"],
  missing: ["warn", "Missing from the source, kept for now"],
  absent: ["quiet", "Not in the feed"],
};

const DELIVERIES = {
  delivered: ["good", "Delivered"],
  waiting: ["plain", "Waiting"],
  parked: ["bad", "Refused"],
  filtered: ["quiet", "Left out by its filter"],
  absent: ["quiet", "Not there"],
};

const CHANGES = { insert: "Added", update: "Updated", delete: "Removed" };

export async function objectPage(feed, id) {
  const story = await json(url`feeds/${feed}/why/${id}`);
  const { rejection, history, deliveries } = story;
  return [
    link(url`#/feeds/${feed}`, `← ${feed}`),
    row(element("h1", {}, id), badge(STATES[story.state] ?? ["quiet", story.state])),
    rejection && notice(
      "bad",
      sentence(rejection.reason),
      `${rejection.field ? `Field ${rejection.field}, in` : "In"} ${rejection.position}. ` +
        (story.published ? "Its last good version stays published." : "It is not published."),
    ),
    story.held && notice("warn", "A held run concerns it", `Approving that run would ${story.held} it.`),
    history.length > 0 && card(
      "History",
      table(history.toReversed(), {
        When: (event) => moment(event.at),
        Version: (event) => event.version,
        Change: (event) => CHANGES[event.op],
        Fields: (event) => event.fields.join(", "),
      }),
      story.oldest_kept > 1 && faint(`Versions before ${story.oldest_kept} are no longer kept.`),
    ),
    deliveries.length > 0 && card("Destinations", table(deliveries, {
      Name: (delivery) => delivery.destination,
      State: (delivery) => badge(DELIVERIES[delivery.state]),
      Reason: (delivery) => delivery.parked && sentence(delivery.parked.reason),
    })),
    story.photos?.failures.length > 0 && card("Photos that failed", table(story.photos.failures, {
      Photo: (photo) => `${photo.number}. ${photo.name}`,
      Reason: (photo) => sentence(photo.reason),
      "Next try": (photo) => (photo.retry_at ? moment(photo.retry_at) : "none"),
    })),
    story.published && content(await text(url`feeds/${feed}/objects/${id}`)),
  ];
}

function content(source) {
  // A number is shown with the digits that it came with, where the browser gives them.
  const object = JSON.parse(source, (_, value, context) => (typeof value === "number" && context?.source) || value);
  const fields = leaves(object, []);
  return card(
    "As published",
    table(fields.slice(0, MAX_FIELDS), { Field: ([path]) => path, Value: ([, value]) => value }),
    fields.length > MAX_FIELDS && faint(`${fields.length - MAX_FIELDS} more fields are not shown.`),
  );
}

function leaves(value, path) {
  if (value === null || typeof value !== "object") return [[path.join("."), String(value ?? "")]];
  return Object.entries(value).flatMap(([name, inner]) => leaves(inner, [...path, name]));
}
