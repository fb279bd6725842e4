// `#token=` and `#approval=`. No server sees a fragment, and it leaves the address as soon as it is read.

export const linkTo = (id) => `#approval=${encodeURIComponent(id)}`;

export function takeLink() {
  // A token may hold a plus sign, which a query string would turn into a space.
  const fields = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  if (location.hash) history.replaceState(null, "", location.pathname + location.search);
  return { token: fields.get("token"), approval: fields.get("approval") };
}
