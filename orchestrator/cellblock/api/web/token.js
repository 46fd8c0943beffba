// The bearer token. It lasts as long as the tab.

const KEY = "cellblock.token";

export const token = () => sessionStorage.getItem(KEY);
export const forgetToken = () => sessionStorage.removeItem(KEY);

/** False if `pasted` holds no token. What surrounds one, such as quotes or `Bearer`, is dropped. */
export function keepToken(pasted) {
  const [found] = pasted.match(/cbk_\w+/) ?? [];
  if (found) sessionStorage.setItem(KEY, found);
  return Boolean(found);
}

/** What follows `#token=` in the address, which then no longer shows it. Otherwise null. */
export function takeFromAddress() {
  if (!location.hash.startsWith("#token=")) return null;
  const pasted = location.hash.slice("#token=".length);
  history.replaceState(null, "", `${location.pathname}#/`);
  return pasted;
}
