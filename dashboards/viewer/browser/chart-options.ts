// The uPlot options of a time series chart. uPlot's x values are epoch seconds.

import uPlot from 'uplot';
import { getCssVariable } from './dom';
import type { ValueFormatter } from './fields';
import type { Series } from './series';
import { formatTimeTick } from './time-format';

/** Must equal the height of `.plot` in charts.css. */
export const CHART_HEIGHT_PX = 210;

/** The space above and below the data, as a fraction of its range. */
const Y_RANGE_PADDING = 0.05;
/** The width of a bar, as a fraction of its time bucket. */
const BAR_WIDTH_FRACTION = 0.75;
const MAX_BAR_WIDTH_PX = 48;
/** uPlot's `BarsPathBuilderFacetUnit.Color`, which is a const enum and cannot be imported. */
const FACET_UNIT_COLOR = 3;

/**
 * @param series In the order in which they are painted.
 * @param intervalMs The width of a time bucket, or 0 if the points are not bucketed.
 * @param formatValue Formats the ticks of the y axis.
 */
export function buildPlotOptions(
  series: Series[],
  intervalMs: number,
  formatValue: ValueFormatter,
  widthPx: number,
): uPlot.Options {
  // Half a bucket on each side leaves space for the first and the last bar.
  const xPaddingSeconds = intervalMs / 2000 || 1;
  return {
    width: widthPx,
    height: CHART_HEIGHT_PX,
    padding: [10, 14, 0, 0],
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), 'Etc/UTC'),
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: true, y: false, setScale: false } },
    scales: {
      x: { range: ({ data: [times] }) => [times[0]! - xPaddingSeconds, times[times.length - 1]! + xPaddingSeconds] },
      y: { range: (_plot, minValue, maxValue) => computeYRange(minValue, maxValue) },
    },
    axes: buildAxes(formatValue),
    // uPlot's first series is the x values.
    series: [{}, ...series.map(buildSeriesOptions)],
  };
}

/** Returns a range that includes zero. If every value is zero or missing, the range is from 0 to 1. */
function computeYRange(minValue: number | null, maxValue: number | null): uPlot.Range.MinMax {
  const rangeMin = Math.min(0, minValue ?? 0);
  const rangeMax = Math.max(0, maxValue ?? 0);
  const isRangeEmpty = rangeMin === 0 && rangeMax === 0;
  return uPlot.rangeNum(rangeMin, isRangeEmpty ? 1 : rangeMax, Y_RANGE_PADDING, true);
}

function buildAxes(formatValue: ValueFormatter): uPlot.Axis[] {
  const commonOptions = {
    stroke: getCssVariable('--muted'),
    font: `11px ${getCssVariable('--font')}`,
    ticks: { show: false },
  };
  const xAxis: uPlot.Axis = {
    ...commonOptions,
    grid: { show: false },
    size: 26,
    space: 70,
    values: (_plot, ticks, _axisIndex, _space, tickIntervalSeconds) =>
      ticks.map((seconds) => formatTimeTick(seconds * 1000, tickIntervalSeconds * 1000)),
  };
  const yAxis: uPlot.Axis = {
    ...commonOptions,
    grid: { stroke: getCssVariable('--line'), width: 1 },
    size: 58,
    space: 36,
    values: (_plot, ticks) => ticks.map((value) => formatValue(value).replace(/\.00$/, '')),
  };
  return [xAxis, yAxis];
}

function buildSeriesOptions({ isLine, color, isSigned }: Series): uPlot.Series {
  if (isLine) return { stroke: color, width: 2, points: { show: true, size: 4, fill: color } };
  const signColors = { unit: FACET_UNIT_COLOR, values: getSignColors };
  const paths = uPlot.paths.bars!({
    size: [BAR_WIDTH_FRACTION, MAX_BAR_WIDTH_PX],
    disp: isSigned ? { fill: signColors, stroke: signColors } : undefined,
  });
  return { fill: color, width: 0, points: { show: false }, paths };
}

/** Returns the color of each bar of a series: red for a negative value, and otherwise green. */
function getSignColors(plot: uPlot, seriesIndex: number): string[] {
  return Array.from(plot.data[seriesIndex]!, (value) => getCssVariable((value ?? 0) < 0 ? '--bad' : '--good'));
}
