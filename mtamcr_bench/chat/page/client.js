// Requests to the JSON API, and what a tab keeps across a reload.

const REQUEST_TIMEOUT_MS = 10_000;

/** Resolves to the response's JSON. An error has the HTTP `status`, or none if no complete response arrived. */
export async function requestJson(path, body = undefined) {
  let response, text;
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), REQUEST_TIMEOUT_MS);
  try {
    response = await fetch(`api/${path}`, {
      method: body === undefined ? "GET" : "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: controller.signal,
    });
    text = await response.text();
  } catch {
    throw new Error("The finder is not responding.");
  } finally {
    clearTimeout(timer);
  }
  const content = text && response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : {};
  if (response.ok) return content;
  throw Object.assign(new Error(content.detail ?? `The finder failed (${response.status}).`), { status: response.status });
}

// A browser may deny storage to an embedded page, which then works until it is reloaded.
export function loadStored(name) {
  try {
    return JSON.parse(sessionStorage.getItem(`mtamcr-${name}`));
  } catch {
    return null;
  }
}

export function saveStored(name, value) {
  try {
    sessionStorage.setItem(`mtamcr-${name}`, JSON.stringify(value));
  } catch {}
}
