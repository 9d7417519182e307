// The selected dashboard, time range and variables are stored only in the URL. It has Grafana's format,
// /d/UID?from=...&to=...&var-NAME=..., so that the dashboards' links work both in Grafana and in the viewer.

/** Returns a copy of the URL's query parameters, which the caller may modify. */
export function getUrlParameters(): URLSearchParams {
  return new URLSearchParams(location.search);
}

/** Returns the URL's query parameters whose name satisfies `predicate`. */
export function filterUrlParameters(predicate: (name: string) => boolean): URLSearchParams {
  return new URLSearchParams([...getUrlParameters()].filter(([name]) => predicate(name)));
}

export function getDashboardUid(): string | undefined {
  return /^\/d\/([^/]+)/.exec(location.pathname)?.[1];
}

/** Returns the values of a dashboard variable. The list is empty if the variable is unset or set to All. */
export function getVariableValues(variableName: string): string[] {
  return getUrlParameters()
    .getAll(`var-${variableName}`)
    .filter((value) => value !== '$__all');
}

/** Changes the URL without a page load, and dispatches `popstate`, on which app.ts refreshes the page. */
export function navigateTo(url: string): void {
  // After the Back button, app.ts restores this scroll offset once the panels have loaded.
  history.replaceState({ scrollY }, '');
  history.pushState(null, '', url);
  dispatchEvent(new PopStateEvent('popstate'));
}

/** Navigates to the current URL with `changes` applied. An empty list of values removes the parameter. */
export function setUrlParameters(changes: Record<string, string[]>): void {
  const parameters = getUrlParameters();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of values) parameters.append(name, value);
  }
  navigateTo(`${location.pathname}?${parameters}`);
}
