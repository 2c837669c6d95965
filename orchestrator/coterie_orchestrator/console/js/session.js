// The token, and whether the orchestrator answers.

const KEY = "coterie.token";

export const session = {
  offline: false,
  /** Why the last token was dropped. */
  refusal: "",
  /** How far the server's clock is ahead of this one. */
  skewMs: 0,
  get token() {
    return localStorage.getItem(KEY);
  },
};

export function setToken(token, refusal = "") {
  if (token) localStorage.setItem(KEY, token);
  else localStorage.removeItem(KEY);
  session.refusal = refusal;
  dispatchEvent(new Event("tokenchange"));
}

export function signIn(token) {
  // Anything else cannot be sent in a header.
  if (/^[ -~]+$/.test(token)) setToken(token);
  else setToken("", "That is not a token. Copy it again.");
}

export const serverNow = () => Date.now() + session.skewMs;

addEventListener("storage", ({ key }) => key === KEY && dispatchEvent(new Event("tokenchange")));
