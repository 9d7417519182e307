import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import uPlot from 'uplot';
import type { PanelData } from '../protocol';
import { buildPlotOptions, CHART_HEIGHT_PX } from './chart-options';
import { createElement, createSwatch, enableRovingTabIndex } from './dom';
import { setUrlParameters } from './location';
import { pivotRows, stackSeries, type Series } from './series';
import { THEME_CHANGE_EVENT } from './theme';
import { formatTime, formatTimeRange } from './time-format';
import type { ViewState } from './view-state';

const TOOLTIP_OFFSET_PX = 14;
/** A drag of at most this width is treated as a click, and does not zoom. */
const MAX_CLICK_WIDTH_PX = 8;
const KEYBOARD_CURSOR_TOP_PX = 20;
/** uPlot hides a cursor that has negative coordinates. */
const HIDDEN_CURSOR_PX = -10;
const CURSOR_OFFSET_BY_KEY: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };
const SIGNED_SWATCH_BACKGROUND = 'linear-gradient(var(--good) 50%, var(--bad) 50%)';

/**
 * Renders a time series chart. The arrow keys move the cursor, dragging zooms, and the legend toggles series.
 *
 * @param disposeSignal Aborted when the chart is removed, to release the plot and its listeners.
 */
export function renderChart(panel: Panel, data: PanelData, state: ViewState, disposeSignal: AbortSignal): HTMLElement {
  return new TimeSeriesChart(panel, data, state.hiddenSeries, disposeSignal).element;
}

class TimeSeriesChart {
  readonly element: HTMLElement;
  private readonly plotContainer: HTMLElement;
  private readonly tooltip = createElement('div', { className: 'tooltip', role: 'status', hidden: true });
  private readonly times: number[];
  private readonly series: Series[];
  /** Undefined until `plotContainer` is laid out, since uPlot needs a width. */
  private plot: uPlot | undefined;

  constructor(
    panel: Panel,
    private readonly data: PanelData,
    private readonly hiddenSeries: Set<string>,
    disposeSignal: AbortSignal,
  ) {
    const { times, series } = pivotRows(panel, data);
    this.times = times;
    this.series = series;
    this.plotContainer = createElement('div', {
      className: 'plot',
      tabIndex: 0,
      role: 'group',
      ariaLabel: `${panel.title}. Use the arrow keys to read values.`,
      onkeydown: (event) => this.moveCursor(event),
      onblur: () => this.plot?.setCursor({ left: HIDDEN_CURSOR_PX, top: HIDDEN_CURSOR_PX }),
    });

    const resizeObserver = new ResizeObserver(() => this.handleResize());
    resizeObserver.observe(this.plotContainer);
    addEventListener(THEME_CHANGE_EVENT, () => this.drawPlot(), { signal: disposeSignal });
    disposeSignal.addEventListener('abort', () => {
      resizeObserver.disconnect();
      this.plot?.destroy();
    });
    this.element = createElement('div', {}, this.plotContainer, this.renderLegend());
  }

  private getVisibleSeries(): Series[] {
    return this.series.filter(({ name }) => !this.hiddenSeries.has(name));
  }

  private handleResize(): void {
    const width = this.plotContainer.clientWidth;
    if (width === 0) return;
    if (this.plot) {
      this.plot.setSize({ width, height: CHART_HEIGHT_PX });
    } else {
      this.drawPlot();
    }
  }

  private drawPlot(): void {
    this.plot?.destroy();
    // Stacked bars all start at zero and overlap, so the tallest (the last series) is painted first. Lines go on top.
    const paintOrder = stackSeries(this.getVisibleSeries())
      .toReversed()
      .toSorted((a, b) => Number(a.isLine) - Number(b.isLine));
    const { intervalMs } = this.data;
    const bucketCentersSeconds = this.times.map((time) => (time + intervalMs / 2) / 1000);
    const options = buildPlotOptions(
      paintOrder,
      intervalMs,
      this.series[0]!.formatValue,
      this.plotContainer.clientWidth,
    );
    options.hooks = { setCursor: [(plot) => this.updateTooltip(plot)], setSelect: [zoomToSelection] };
    this.plot = new uPlot(
      options,
      [bucketCentersSeconds, ...paintOrder.map(({ values }) => values)],
      this.plotContainer,
    );
    this.plotContainer.append(this.tooltip);
  }

  private updateTooltip({ cursor, over: plotArea }: uPlot): void {
    const index = cursor.idx;
    if (index === null || index === undefined) {
      this.tooltip.hidden = true;
      return;
    }
    this.tooltip.hidden = false;
    const heading = createElement('p', { className: 'muted' }, this.formatBucketTime(this.times[index]!));
    const valueRows = this.getVisibleSeries().map(({ name, color, formatValue, values }) =>
      createElement(
        'p',
        {},
        createSwatch(color),
        createElement('span', {}, name),
        createElement('b', {}, formatValue(values[index] ?? null)),
      ),
    );
    this.tooltip.replaceChildren(heading, ...valueRows);

    // The tooltip is on the side of the cursor that has more space.
    const cursorLeft = plotArea.offsetLeft + cursor.left!;
    const tooltipLeft =
      cursorLeft > this.plotContainer.clientWidth / 2
        ? cursorLeft - this.tooltip.offsetWidth - TOOLTIP_OFFSET_PX
        : cursorLeft + TOOLTIP_OFFSET_PX;
    this.tooltip.style.left = `${Math.max(0, tooltipLeft)}px`;
  }

  /** Formats the bucket that starts at `time`, clipped to the time range, or `time` itself if there are no buckets. */
  private formatBucketTime(time: number): string {
    const { from, to, intervalMs } = this.data;
    if (intervalMs === 0) return formatTime(time, { includeSeconds: true });
    return formatTimeRange(Math.max(time, from), Math.min(time + intervalMs, to));
  }

  private moveCursor(event: KeyboardEvent): void {
    const { plot, times } = this;
    const offset = CURSOR_OFFSET_BY_KEY[event.key];
    if (!plot || !offset) return;
    event.preventDefault();
    // Without a cursor, the right arrow selects the first point and the left arrow the last.
    const currentIndex = plot.cursor.idx ?? (offset > 0 ? -1 : times.length);
    const nextIndex = Math.min(times.length - 1, Math.max(0, currentIndex + offset));
    plot.setCursor({ left: plot.valToPos(plot.data[0][nextIndex]!, 'x'), top: KEYBOARD_CURSOR_TOP_PX });
  }

  private renderLegend(): HTMLElement {
    const buttons = this.series.map((series) => this.createLegendButton(series));
    const axisName = createElement('span', { className: 'axis-name' }, 'UTC');
    return enableRovingTabIndex(createElement('div', { className: 'legend' }, ...buttons, axisName));
  }

  private createLegendButton({ name, color, isSigned }: Series): HTMLElement {
    const button = createElement(
      'button',
      { type: 'button', ariaPressed: String(!this.hiddenSeries.has(name)), title: name },
      createSwatch(isSigned ? SIGNED_SWATCH_BACKGROUND : color),
      name,
    );
    button.onclick = () => {
      const wasHidden = this.hiddenSeries.delete(name);
      if (!wasHidden) this.hiddenSeries.add(name);
      button.ariaPressed = String(wasHidden);
      this.drawPlot();
    };
    return button;
  }
}

/** Sets the page's time range to the range that the user has dragged over. */
function zoomToSelection(plot: uPlot): void {
  const { left, width } = plot.select;
  const toEpochMs = (positionPx: number): string => String(Math.round(plot.posToVal(positionPx, 'x') * 1000));
  if (width > MAX_CLICK_WIDTH_PX) setUrlParameters({ from: [toEpochMs(left)], to: [toEpochMs(left + width)] });
}
