// Builds the page from a conversation. Catalogue text reaches the DOM only as text nodes, never as markup.

export const getElement = (id) => document.getElementById(id);
export const formatCount = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
export const isOpen = (view) => view.state === "ask" || view.state === "recommend";

const MAX_CARD_VALUES = 5;
const ENDINGS = {
  found: ["Found it", ""],
  out_of_turns: ["No questions are left", "Undo an answer, or start over."],
  out_of_items: ["No product is left to show", "Undo an answer, or start over."],
};

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const createText = (text, className = "") => createElement("bdi", { className }, text);
const createButton = (className, onclick, ...children) => createElement("button", { type: "button", className, onclick }, ...children);
const createDigitHint = (index) => index < 10 && createElement("kbd", { ariaHidden: true }, String((index + 1) % 10));

function setText(id, text) {
  getElement(id).textContent = text;
  getElement(id).hidden = !text;
}

function createChoice({ id, type, value, name }, index, isByType) {
  const checkbox = createElement("input", { type: "checkbox", value: id });
  const text = createElement("span", {}, !isByType && createElement("small", {}, type), createText(value, "name"));
  const label = createElement("label", {}, checkbox, text, createDigitHint(index));
  if (isByType) return createElement("div", { className: "choice" }, label);
  const toggleUnsure = () => {
    unsure.ariaPressed = unsure.ariaPressed !== "true";
    checkbox.checked = false;
  };
  const unsure = createButton("quiet unsure", toggleUnsure, "Not sure");
  Object.assign(unsure, { value: id, ariaPressed: false, ariaLabel: `Not sure about ${name}` });
  checkbox.onchange = () => (unsure.ariaPressed = false);
  return createElement("div", { className: "choice" }, label, unsure);
}

function formatDifference({ type, actual, requested }) {
  if (!type) return `You asked for ${requested}`;
  return actual ? `${type}: ${actual} (you asked for ${requested})` : `No ${type} listed`;
}

function createProduct(item, { siblings = [], index = Infinity, choose = null }) {
  // A value that all the items share does not help to choose, and a number or a "yes" needs its type.
  const isShared = ({ id }) => siblings.length > 1 && siblings.every((other) => other.attributes.some((entry) => entry.id === id));
  const values = item.attributes
    .filter((attribute) => !isShared(attribute) && !(item.price && /price/i.test(attribute.type)))
    .map(({ name, value }) => (/\d|^(yes|no|.{1,2})$/i.test(value) ? name : value))
    .slice(0, MAX_CARD_VALUES);
  const image = item.image && createElement("img", { alt: "", loading: "lazy", src: item.image });
  if (image) image.onerror = () => image.remove();
  const content = [
    image,
    createElement("span", { className: "description" },
      createElement("span", { className: "title" }, createText(item.name, "name"), item.price && createText(item.price, "price")),
      createText(values.join(" · "), "values"),
      ...item.differences.map((difference) => createText(formatDifference(difference), "difference"))),
    createDigitHint(index),
  ];
  const link = item.link && createElement("a", { href: item.link, target: "_blank", rel: "noopener" }, "View product");
  if (link) link.ariaLabel = `View product: ${item.name}`;
  const body = choose ? createButton("item", choose, ...content) : createElement("div", { className: "item" }, ...content);
  return createElement("div", { className: choose ? "product" : "product found" }, body, link);
}

function createNote({ kind, text, attributes }, actions) {
  if (kind === "corrected") return createElement("p", { className: "notice" }, `“${text}” was read as ${attributes[0]}.`);
  const suggestions = attributes.map((name) => createButton("chip", () => actions.sendText(name), createText(name)));
  const message = suggestions.length ? `By “${text}”, did you mean:` : `“${text}” was not understood.`;
  return createElement("p", { className: "notice chips" }, createText(message), ...suggestions);
}

function createChip({ id, label, kind }, view, actions) {
  const chip = createButton(`chip ${kind}`, () => actions.removeConstraint(id), createText(label));
  return Object.assign(chip, { ariaLabel: `Remove ${label}`, title: label, disabled: !isOpen(view) && view.state !== "out_of_items" });
}

function selectWording(view) {
  if (!isOpen(view)) return ENDINGS[view.state];
  if (view.state === "recommend") return [view.items.length > 1 ? `Is it one of these ${view.items.length}?` : "Is it this one?", ""];
  const { type } = view.questions[0];
  if (view.by_type && type) return [`Which ${type}?`, "Tick any that would do."];
  return ["Which of these do you want?", "Tick all that apply."];
}

function renderKeys(view) {
  const keys = view.state === "recommend"
    ? { "1–9": "choose", N: "none of these" }
    : { "1–9": "tick", Enter: "continue", ...(view.by_type ? { S: "no preference" } : { N: "none", S: "skip" }) };
  const entries = Object.entries({ ...(isOpen(view) && { ...keys, "/": "type" }), U: "undo" });
  getElement("keys").replaceChildren(...entries.map(([key, meaning]) => createElement("span", {}, createElement("kbd", {}, key), ` ${meaning}`)));
}

function renderTurn(view, actions) {
  const isAsking = view.state === "ask";
  const [prompt, advice] = selectWording(view);
  setText("prompt", prompt);
  setText("advice", advice);
  getElement("status").hidden = !isOpen(view);
  setText("candidates", view.contradicted ? "No exact match" : formatCount(view.candidates, "match", "matches"));
  setText("turn", `Step ${view.turn + 1}`);
  const hasItems = view.state === "recommend" || view.leaders.length;
  setText("contradicted", view.contradicted && isOpen(view) && hasItems ? "Nothing fits all of that. The nearest products say how they differ." : "");

  const other = view.other === null ? [] : [{ id: view.other, value: "another" }];
  const createListed = (item, index) =>
    createProduct(item, { siblings: view.items, index, choose: () => actions.answer({ accepted: [item.id] }) });
  getElement("choices").className = isAsking ? (view.by_type ? "values" : "") : "products";
  getElement("choices").replaceChildren(
    ...[...view.questions, ...other].map((choice, index) => createChoice(choice, index, view.by_type)),
    ...view.items.map(createListed),
    ...(view.found ? [createProduct(view.found, {})] : []));

  setText("skip", isAsking ? (view.by_type ? "No preference" : "Skip all") : "");
  const rejectList = view.items.length > 1 ? `None of these ${view.items.length}` : "Not this one";
  setText("reject", view.state === "recommend" ? rejectList : isAsking && !view.by_type ? "None" : "");
  getElement("send").hidden = !isAsking;
  getElement("undo").disabled = view.steps < 2;
  renderKeys(view);
}

export function renderSuggestions(attributes, actions) {
  const createSuggestion = ({ type, value, name }) =>
    createButton("chip", () => actions.sendText(name), createElement("small", {}, createText(type)), " ", createText(value));
  getElement("suggestions").replaceChildren(...attributes.map(createSuggestion));
}

/** Shows `view`, or the opening screen if it is null. */
export function renderPage(view, actions) {
  getElement("main").hidden = false;
  getElement("main").className = view ? "" : "opening";
  getElement("welcome").hidden = getElement("begin").hidden = Boolean(view);
  getElement("conversation").hidden = getElement("restart").hidden = !view;
  getElement("message").hidden = view?.state === "found" || view?.state === "out_of_turns";
  getElement("search").placeholder = view ? "Add or exclude anything" : "Describe it in your own words";
  getElement("submit-text").textContent = view ? "Add" : "Search";
  if (!view) return;
  getElement("constraints").replaceChildren(...view.constraints.map((constraint) => createChip(constraint, view, actions)));
  getElement("notes").replaceChildren(...view.notes.map((note) => createNote(note, actions)));
  renderTurn(view, actions);

  const leaders = view.state === "ask" ? view.leaders.slice(0, 4).map((leader) => leader.item) : [];
  const createLeader = (item) => createProduct(item, { siblings: leaders, choose: () => actions.chooseItem(item.key ?? String(item.id)) });
  getElement("guesses").hidden = !leaders.length;
  getElement("leaders").replaceChildren(...leaders.map(createLeader));

  getElement("passed").hidden = !view.rejected_items.length || view.state === "found";
  setText("passed-count", `${formatCount(view.rejected_items.length, "product")} you passed over`);
  const createPassed = ({ key, name }) => createButton("chip", () => actions.chooseItem(key), createText(name));
  getElement("passed-items").replaceChildren(...view.rejected_items.map(createPassed));
}
