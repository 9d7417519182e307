// The entry point of the built-in viewer, a single-page application that renders the Grafana dashboards without
// Grafana. This file selects the dashboard from the URL, refreshes it periodically and handles navigation.

import type { Dashboard, Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import { DASHBOARD_UID } from '../../types';
import type { PanelData, StoreStatus } from '../protocol';
import { pollAlerts, showAlertsUnavailable } from './alerts';
import { fetchViewerApi } from './api';
import { buildPanelQueryString, createControls } from './controls';
import { createElement, enableRovingTabIndex, getElementById } from './dom';
import { renderEmptyState } from './empty-state';
import { createDynamicLink, refreshDynamicLinks } from './links';
import { filterUrlParameters, getDashboardUid, navigateTo } from './location';
import type { Control } from './menu';
import { PanelView } from './panel';
import { rangeState, renderOutOfRangeNotice } from './range';
import { applyTheme, toggleTheme } from './theme';
import { formatTime } from './time-format';

const REFRESH_INTERVAL_MS = 60_000;
/** The refresh interval while the store is empty or the collector is unreachable. */
const RETRY_INTERVAL_MS = 3000;
const STATUS_TIMEOUT_MS = 10_000;

interface DashboardPage {
  dashboard: Dashboard;
  panels: PanelView[];
  controls: Control[];
}

let dashboards: Dashboard[] = [];
/** Undefined before the first load, and while the empty state is shown. */
let currentPage: DashboardPage | undefined;
/** Aborts the refresh that is in progress. Undefined if there is none. */
let activeRefresh: AbortController | undefined;
let refreshTimer: number | undefined;

/** Aborts any refresh in progress, loads the page for the current URL, and schedules the next refresh. */
async function refreshPage(): Promise<void> {
  activeRefresh?.abort();
  activeRefresh = new AbortController();
  const { signal } = activeRefresh;
  clearTimeout(refreshTimer);
  refreshDynamicLinks();

  let isDashboardLoaded = false;
  try {
    isDashboardLoaded = await loadPage(signal);
  } catch (error) {
    if (!signal.aborted) markPageStale(error as Error);
  }
  if (signal.aborted) return;
  activeRefresh = undefined;
  refreshTimer = setTimeout(refreshPage, isDashboardLoaded ? REFRESH_INTERVAL_MS : RETRY_INTERVAL_MS);
}

/** @returns True if a dashboard is shown, and false if the empty state is. */
async function loadPage(signal: AbortSignal): Promise<boolean> {
  if (dashboards.length === 0) dashboards = await fetchViewerApi<Dashboard[]>('dashboards', signal, STATUS_TIMEOUT_MS);
  const status = await fetchViewerApi<StoreStatus>('status', signal, STATUS_TIMEOUT_MS);
  rangeState.storeContents = status;
  getElementById('simulated').hidden = !status.simulated;

  const hasCalls = status.last !== null;
  const shouldShowDashboard = hasCalls || status.hasUncounted;
  if (shouldShowDashboard) {
    await loadDashboard(selectDashboard(hasCalls), signal);
  } else if (!document.querySelector('.empty-state')) {
    showPage(undefined, [renderEmptyState(status.sending)]);
  }

  document.body.classList.remove('stale');
  getElementById('updated').textContent = `Updated ${formatTime(Date.now(), { includeSeconds: true })}`;
  showNotices(renderStatusNotices(status));
  return shouldShowDashboard;
}

/**
 * Returns the dashboard that the URL names. The default is the first one or, if there are no calls, the data quality
 * dashboard, which shows why the received spans were not counted.
 */
function selectDashboard(hasCalls: boolean): Dashboard {
  const firstDashboard = dashboards[0]!;
  const uid = getDashboardUid() ?? (hasCalls ? firstDashboard.uid : DASHBOARD_UID.dataQuality);
  return dashboards.find((dashboard) => dashboard.uid === uid) ?? firstDashboard;
}

async function loadDashboard(dashboard: Dashboard, signal: AbortSignal): Promise<void> {
  if (currentPage?.dashboard !== dashboard) openDashboard(dashboard);
  // The controls come first, since they load the default values of variables that the panels' queries need.
  await Promise.all(currentPage!.controls.map((control) => control.syncWithUrl()));
  refreshDynamicLinks();
  // Panels that share a query have the same path, and share one request.
  const responses = new Map<string, Promise<PanelData>>();
  const fetchData = (apiPath: string): Promise<PanelData> => {
    if (!responses.has(apiPath))
      responses.set(apiPath, fetchViewerApi(`${apiPath}?${buildPanelQueryString()}`, signal));
    return responses.get(apiPath)!;
  };
  const results = await Promise.all(currentPage!.panels.map((panel) => panel.loadData(fetchData, signal)));
  signal.throwIfAborted();
  rangeState.resolvedRange = results.find((result) => result !== undefined);
}

function markPageStale(error: Error): void {
  document.body.classList.add('stale');
  const message = `${error.message} ${currentPage ? 'The data below is stale.' : ''}`;
  showNotices([createElement('p', { className: 'error' }, message)]);
  showAlertsUnavailable();
}

function renderStatusNotices(status: StoreStatus): HTMLElement[] {
  const notices: HTMLElement[] = [];
  if (status.stalenessWarning !== undefined) {
    notices.push(createElement('p', { className: 'error' }, status.stalenessWarning));
  }
  if (status.last === null && status.hasUncounted) {
    const link = createElement('a', { href: `/d/${DASHBOARD_UID.dataQuality}?from=now-365d` }, 'See why');
    notices.push(
      createElement('p', { className: 'error' }, 'Spans have arrived, but none was counted as a call. ', link),
    );
  }
  const outOfRangeNotice = renderOutOfRangeNotice();
  if (outOfRangeNotice) notices.push(outOfRangeNotice);
  return notices;
}

/** Leaves the container untouched if the text is unchanged, since screen readers announce every update of it. */
function showNotices(notices: HTMLElement[]): void {
  const container = getElementById('notices');
  const text = notices.map((notice) => notice.textContent).join('');
  if (container.textContent !== text) container.replaceChildren(...notices);
}

/** Replaces the current page. `page` is undefined for the empty state. */
function showPage(page: DashboardPage | undefined, content: HTMLElement[]): void {
  for (const panel of currentPage?.panels ?? []) panel.dispose();
  currentPage = page;
  getElementById('heading').textContent = page?.dashboard.description ?? 'Welcome';
  getElementById('controls').replaceChildren(...(page?.controls.map((control) => control.element) ?? []));
  getElementById('main').replaceChildren(...content);
}

function openDashboard(dashboard: Dashboard): void {
  const panels = (dashboard.panels as Panel[]).map((panel) => new PanelView(dashboard.uid!, panel));
  const panelElements = panels.map((panel) => panel.element);
  showPage({ dashboard, panels, controls: createControls(dashboard) }, panelElements);
  document.title = `${dashboard.title} · advisorscope`;
  updateTabs(dashboard);
}

/** Marks the tab of `activeDashboard` as current. The first call creates the tabs. */
function updateTabs(activeDashboard: Dashboard): void {
  const tabs = getElementById('tabs');
  const isFirstCall = tabs.childElementCount === 0;
  if (isFirstCall) {
    tabs.append(...dashboards.map((dashboard) => createDynamicLink(() => buildTabUrl(dashboard), dashboard.title!)));
  }
  for (const [index, dashboard] of dashboards.entries()) {
    tabs.children[index]!.ariaCurrent = dashboard === activeDashboard ? 'page' : null;
  }
  if (isFirstCall) enableRovingTabIndex(tabs);
}

/** Preserves the current URL parameters, except the variables that `dashboard` does not have. */
function buildTabUrl(dashboard: Dashboard): string {
  const variableParameters = dashboard.templating.list!.map(({ name }) => `var-${name}`);
  const parameters = filterUrlParameters((name) => !name.startsWith('var-') || variableParameters.includes(name));
  return `/d/${dashboard.uid}?${parameters}`;
}

function togglePanelDescriptions(): void {
  const areDescriptionsShown = document.body.classList.toggle('explained');
  getElementById('explain').ariaPressed = String(areDescriptionsShown);
}

/** Follows a link to a dashboard without a page load. Clicks that open a new tab or window are left to the browser. */
function handleLinkClick(event: MouseEvent): void {
  const link = (event.target as Element).closest('a');
  if (!link?.getAttribute('href')?.startsWith('/d/') || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  getElementById('alerts').querySelector('details')?.removeAttribute('open');

  // A link to a call changes only the waterfall panel, so that panel is brought into view instead of the top.
  const isCallLink = link.closest('main') !== null && link.search.includes('var-call=');
  const waterfallPanel = isCallLink ? document.querySelector<HTMLElement>('.is-traces') : null;
  navigateTo(link.href);
  if (waterfallPanel) {
    waterfallPanel.focus({ preventScroll: true });
    waterfallPanel.scrollIntoView({ block: 'center' });
  } else {
    scrollTo(0, 0);
  }
}

/** Refreshes the page, then restores the scroll offset that `navigateTo` saved, unless the URL has changed again. */
async function handleUrlChange(event: PopStateEvent): Promise<void> {
  const savedState = event.state as { scrollY: number } | null;
  await refreshPage();
  if (savedState && history.state?.scrollY === savedState.scrollY) scrollTo(0, savedState.scrollY);
}

function refreshPageIfIdle(): void {
  if (!activeRefresh) void refreshPage();
}

getElementById('theme').onclick = toggleTheme;
getElementById('explain').onclick = togglePanelDescriptions;
addEventListener('click', handleLinkClick);
history.scrollRestoration = 'manual';
addEventListener('popstate', handleUrlChange);
applyTheme();
void refreshPage().then(() => pollAlerts(refreshPageIfIdle));
