// Links whose URL includes the current filters and time range.

import { createElement } from './dom';
import { filterUrlParameters, getUrlParameters } from './location';

const hrefBuilders = new WeakMap<HTMLAnchorElement, () => string>();

/**
 * Creates a link whose `href` is recomputed by `refreshDynamicLinks`. The link therefore reflects a changed filter
 * immediately, before the panel that contains it has reloaded.
 */
export function createDynamicLink(buildHref: () => string, text: string): HTMLAnchorElement {
  const link = createElement('a', { href: buildHref() }, text);
  hrefBuilders.set(link, buildHref);
  return link;
}

export function refreshDynamicLinks(): void {
  for (const link of document.querySelectorAll('a')) {
    const buildHref = hrefBuilders.get(link);
    if (buildHref) link.href = buildHref();
  }
}

/** Expands the `${name}` and `${name:format}` placeholders of a Grafana data link for one table cell. */
export function resolveDataLink(template: string, cellValue: string): string {
  const url = template.replace(/\$\{([\w.]+)(?::(\w+))?\}/g, (_match, name: string, format?: string) => {
    if (name === '__url_time_range') return serializeUrlParameters('from', 'to');
    if (format === 'queryparam') return serializeUrlParameters(`var-${name}`);
    if (name === '__value.raw') return encodeURIComponent(cellValue);
    return encodeURIComponent(getUrlParameters().get(`var-${name}`) ?? '');
  });
  // An unset variable expands to the empty string, which leaves a redundant `&`.
  return url.replace(/&+/g, '&').replace(/&$/, '');
}

function serializeUrlParameters(...names: string[]): string {
  return filterUrlParameters((name) => names.includes(name)).toString();
}
