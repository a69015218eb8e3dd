// The state of one tab: its requests, its browser history and its keyboard.

import { loadStored, requestJson, saveStored } from "./client.js";
import { formatCount, getElement, renderPage, renderSuggestions } from "./render.js";

const SUGGESTION_DELAY_MS = 120;
const search = getElement("search");

let about = null;
let view = null;
let isBusy = false;
let hasClickStartedTask = false;
let suggestionTimer = null;

const getMarkedIds = (selector) => [...getElement("choices").querySelectorAll(selector)].map((control) => Number(control.value));
const getMarks = () => ({ accepted: getMarkedIds("input:checked"), skipped: getMarkedIds("[aria-pressed=true]") });
const getDraftKey = () => (view ? `${view.id} ${view.revision}` : "");

function showError(message, retry = null) {
  getElement("error").hidden = !message;
  getElement("error-text").textContent = message;
  Object.assign(getElement("retry"), { hidden: !retry, onclick: retry });
}

function saveDraft() {
  const marks = getMarks();
  getElement("send").disabled = !marks.accepted.length && !marks.skipped.length;
  saveStored("draft", { key: getDraftKey(), text: search.value, ...marks });
}

function restoreDraft() {
  const draft = loadStored("draft");
  if (draft?.key === getDraftKey()) {
    search.value = draft.text;
    for (const input of getElement("choices").querySelectorAll("input")) input.checked = draft.accepted.includes(Number(input.value));
    for (const button of getElement("choices").querySelectorAll(".unsure")) button.ariaPressed = draft.skipped.includes(Number(button.value));
  }
  saveDraft();
}

// The history has one entry for each step, so that Back undoes one. Depth 0 is the opening screen.
const getHistoryDepth = () => history.state?.depth ?? 0;

function alignHistory() {
  const depth = view?.steps ?? 0;
  if (getHistoryDepth() > depth) history.go(depth - getHistoryDepth());
  else for (let next = getHistoryDepth() + 1; next <= depth; next++) history.pushState({ depth: next }, "");
}

async function updateSuggestions() {
  const text = search.value.trim();
  const path = `attributes?limit=${text ? 6 : 8}&q=${encodeURIComponent(text)}`;
  const attributes = text || !view ? await requestJson(path).catch(() => []) : [];
  if (text === search.value.trim() && (text || !view || !attributes.length)) renderSuggestions(attributes, actions);
}

function showView(next) {
  const isFirstRender = getElement("main").hidden;
  view = next;
  saveStored("conversation", view?.id ?? null);
  renderPage(view, actions);
  restoreDraft();
  updateSuggestions();
  // An embedded page must not take the focus from its parent page on loading.
  if (!isFirstRender || window === top) (view ? getElement("prompt") : search).focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** Shows the view that `task` resolves to. One runs at a time, and a failure keeps the page as it is. */
async function runTask(task) {
  if (isBusy) return;
  document.body.ariaBusy = isBusy = hasClickStartedTask = true;
  showError("");
  try {
    showView(await task());
  } catch (error) {
    await handleError(error, () => runTask(task));
  } finally {
    document.body.ariaBusy = isBusy = false;
    if (about && !getElement("main").hidden) alignHistory();
  }
}

async function handleError(error, retry) {
  if (error.status === 404 && about) {
    showView(null);
    return showError("This conversation has expired. Please start again.");
  }
  if (view && (error.status === 409 || error.status === 422)) {
    const current = await requestJson(`conversations/${view.id}`).catch(() => null);
    if (current) showView(current);
    if (current && error.status === 409) return showError("This conversation had already moved on. Here is where it stands.");
  }
  const isTransient = error.status !== 422;
  showError(error.status === 503 ? "The finder is busy. Please try again in a moment." : error.message, isTransient ? retry : null);
}

const postStep = (action, body, from = view) =>
  requestJson(`conversations/${from.id}/${action}`, { turn: from.turn, revision: from.revision, ...body });
const startConversation = (body) => requestJson("conversations", { by_type: about.by_type, ...body });

function sendAndClear(send) {
  runTask(async () => {
    const next = await send();
    search.value = "";
    return next;
  });
}

const actions = {
  answer: (marks) => runTask(() => postStep("answer", marks)),
  chooseItem: (key) => runTask(() => postStep("choose", { key })),
  removeConstraint: (constraint) => runTask(() => postStep("remove", { constraint })),
  sendText: (text) => sendAndClear(() => (view ? postStep("answer", { text }) : startConversation({ text }))),
};

function undoSteps(count) {
  runTask(async () => {
    let current = view;
    for (let step = 0; step < count; step++) current = await postStep("undo", {}, current);
    return current;
  });
}

function restart() {
  sendAndClear(() => {
    requestJson(`conversations/${view.id}/close`, {}).catch(() => {}); // otherwise it expires
    return null;
  });
}

search.oninput = () => {
  saveDraft();
  clearTimeout(suggestionTimer);
  suggestionTimer = setTimeout(updateSuggestions, SUGGESTION_DELAY_MS);
};
getElement("message").onsubmit = (event) => {
  event.preventDefault();
  if (search.value.trim() || !view) actions.sendText(search.value.trim());
};
getElement("question").onsubmit = (event) => {
  event.preventDefault();
  actions.answer(getMarks());
};
getElement("choices").onchange = getElement("choices").onclick = saveDraft;
getElement("begin").onclick = () => actions.sendText(search.value.trim());
getElement("skip").onclick = () => actions.answer({ skipped: view.questions.map((question) => question.id) });
getElement("reject").onclick = () => actions.answer({});
getElement("undo").onclick = () => undoSteps(1);
getElement("restart").onclick = restart;

onpopstate = () => {
  if (isBusy || !about) return; // the task aligns the history when it ends
  const depth = getHistoryDepth();
  if (!view || depth >= view.steps) alignHistory();
  else if (depth) undoSteps(view.steps - depth);
  else restart();
};

// A response can arrive between the two clicks of a double click. The second would act on a turn that is unread.
document.addEventListener("click", (event) => {
  if (event.detail < 2) hasClickStartedTask = false;
  if (!hasClickStartedTask) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

document.onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (!view || event.target === search || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const key = event.key.toLowerCase();
  // Enter activates a focused button or link, and otherwise only sends marks. It never rejects or restarts.
  if (key === "enter" && event.target.closest("button:not(.unsure), a, summary")) return;
  const control = /^\d$/.test(key)
    ? getElement("choices").querySelectorAll("input, button.item")[(Number(key) + 9) % 10]
    : getElement({ s: "skip", n: "reject", u: "undo", enter: "send", "/": "search" }[key]);
  if (!control || control.hidden) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  control.click();
};

// A shop's server can start a conversation for a signed-in customer, and pass its id in the fragment.
const linkedId = new URLSearchParams(location.hash.slice(1)).get("conversation");
if (linkedId) {
  saveStored("conversation", linkedId);
  history.replaceState(null, "", location.pathname);
}

runTask(async () => {
  about = await requestJson("about");
  getElement("size").textContent = formatCount(about.items, "product");
  const id = linkedId ?? loadStored("conversation");
  return id ? requestJson(`conversations/${encodeURIComponent(id)}`) : null;
});
