import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import { UNKNOWN_VALUE } from '../../../common/format';
import type { PanelData } from '../protocol';
import { getSourcePanelId, selectPanelColumns } from '../shared-query';
import { renderChart } from './chart';
import { renderColumnChart } from './columns';
import { buildPanelQueryString } from './controls';
import { createElement, replaceContent } from './dom';
import { renderIntervalChart } from './intervals';
import { createDynamicLink } from './links';
import { renderStat } from './stat';
import { renderTable } from './table';
import type { ViewState } from './view-state';
import { renderWaterfall } from './waterfall';

/** Renders the body of a panel. `disposeSignal` is aborted when the returned element is removed. */
type Renderer = (panel: Panel, data: PanelData, state: ViewState, disposeSignal: AbortSignal) => HTMLElement;

/** The renderer for each Grafana panel type. */
const RENDERERS: Record<string, Renderer> = {
  stat: renderStat,
  table: renderTable,
  timeseries: renderChart,
  barchart: renderColumnChart,
  traces: renderWaterfall,
  xychart: renderIntervalChart,
};

const renderNote: Renderer = (_panel, { rows }) => createElement('p', {}, String(rows[0]![0]));

/** The card that displays one panel. While new data loads, the previous content stays visible. */
export class PanelView {
  readonly element: HTMLElement;
  private readonly body = createElement('div', { className: 'body' });
  private readonly renderer: Renderer;
  /** The path of the panel's data, relative to /api/viewer/. */
  private readonly apiPath: string;
  private readonly viewState: ViewState = { hiddenSeries: new Set() };
  /** Aborted to dispose of the current content. */
  private contentController = new AbortController();
  /** Identifies the current content, so that unchanged data is not rendered again. */
  private contentKey = '';

  constructor(
    dashboardUid: string,
    private readonly panel: Panel,
  ) {
    this.apiPath = `${dashboardUid}/panels/${getSourcePanelId(panel)}`;
    // In the Grafana JSON, a note is a table without a header.
    const isNote = (panel.options as { showHeader?: boolean } | undefined)?.showHeader === false;
    this.renderer = isNote ? renderNote : RENDERERS[panel.type]!;
    const className = isNote ? 'panel note' : `panel is-${panel.type}`;
    const style = { '--span': String(panel.gridPos?.w) };
    this.element = createElement(
      'section',
      { className, ariaLabel: panel.title, ariaBusy: 'true', tabIndex: -1, style },
      this.renderHeader(),
      this.body,
    );
  }

  /**
   * Fetches and displays the panel's data. An error is displayed in the panel and is not thrown.
   *
   * @param fetchData Returns the response for a path relative to /api/viewer/.
   * @returns The data, or undefined if the request failed or was aborted.
   */
  async loadData(
    fetchData: (apiPath: string) => Promise<PanelData>,
    signal: AbortSignal,
  ): Promise<PanelData | undefined> {
    this.element.ariaBusy = 'true';
    try {
      const data = selectPanelColumns(this.panel, await fetchData(this.apiPath));
      // The time axis of a bucketed chart depends on the range, even if the rows are unchanged.
      const axisRange = data.intervalMs > 0 ? [data.from, data.to] : undefined;
      this.updateContent(JSON.stringify({ rows: data.rows, axisRange }), () => this.renderData(data));
      return data;
    } catch (error) {
      const { message } = error as Error;
      if (!signal.aborted) {
        this.updateContent(message, () => createElement('p', { className: 'error', role: 'alert' }, message));
      }
      return undefined;
    } finally {
      if (!signal.aborted) this.element.ariaBusy = 'false';
    }
  }

  dispose(): void {
    this.contentController.abort();
  }

  private renderHeader(): HTMLElement {
    return createElement(
      'header',
      {},
      createElement('h2', {}, this.panel.title),
      createElement('span', { className: 'help', ariaHidden: 'true' }, 'i'),
      this.renderer === renderTable && this.createCsvLink(),
      createElement('p', { className: 'description' }, this.panel.description),
    );
  }

  private createCsvLink(): HTMLElement {
    const link = createDynamicLink(() => `/api/viewer/${this.apiPath}/csv?${buildPanelQueryString()}`, 'CSV');
    link.download = `${this.panel.title}.csv`;
    link.className = 'download';
    link.ariaLabel = `Save ${this.panel.title} as CSV`;
    return link;
  }

  private renderData(data: PanelData): HTMLElement {
    const { panel } = this;
    // A stat panel shows a dash for each missing value, so it needs no empty message.
    if (panel.type === 'stat' || hasValues(panel, data)) {
      return this.renderer(panel, data, this.viewState, this.contentController.signal);
    }
    // `noValue` is a dash unless the panel's definition has an `emptyMessage`.
    const emptyMessage = panel.fieldConfig?.defaults.noValue?.replace(UNKNOWN_VALUE, 'No data in this range');
    return createElement('p', { className: 'empty' }, emptyMessage);
  }

  private updateContent(contentKey: string, renderContent: () => HTMLElement): void {
    if (contentKey === this.contentKey) return;
    this.dispose();
    this.contentController = new AbortController();
    this.contentKey = contentKey;
    replaceContent(this.body, renderContent());
  }
}

/** Whether any cell is not null. The time column of a time series is ignored. */
function hasValues(panel: Panel, { rows }: PanelData): boolean {
  const firstValueIndex = panel.type === 'timeseries' ? 1 : 0;
  return rows.some((row) => row.slice(firstValueIndex).some((value) => value !== null));
}
