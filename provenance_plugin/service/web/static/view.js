// The address after # says everything that is shown, so each view has a link.

import { link } from "./dom.js";

export function here() {
  const [, view, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

// A link may say drop=0.
export function isOn(flag) {
  return flag != null && !["0", "false", "no", "off"].includes(flag.toLowerCase());
}

// Asks again, if the address is the same.
export function go(hash) {
  if (hash === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = hash;
}

// Notes a choice that is already on show, such as a list's order.
export function remember(choices) {
  const { view, parameters } = here();
  history.replaceState(null, "", link(view, { ...parameters, ...choices }));
}

// A list's order and page. They are in the address if the list has a name there.
export function listState(name) {
  const { parameters } = here();
  const state = {
    sort: (name && parameters[`${name}.sort`]) || "",
    page: Math.max(0, parseInt(name && parameters[`${name}.page`]) - 1) || 0,
    set(changes) {
      Object.assign(state, changes);
      const page = state.page ? state.page + 1 : null;
      if (name) remember({ [`${name}.sort`]: state.sort, [`${name}.page`]: page });
    },
  };
  return state;
}
