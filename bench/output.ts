/** Formats measurements as a Markdown table for docs/benchmarks.md, or as `--json` output. */
import type { Measurement, Quartiles } from './measurements';

const TABLE_HEADER = ['Measure', 'advisorscope', 'Peer', 'Ratio', 'Target'];

export function formatMarkdownTable(measurements: Measurement[]): string {
  const rows = [TABLE_HEADER, TABLE_HEADER.map(() => '---'), ...measurements.map(formatCells)];
  return rows.map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** Maps a measurement to the field names of the `--json` output. */
export function toJsonRecord({ label, unit, advisorscope, peer, ratio, target, isTargetMet }: Measurement): object {
  return { what: label, unit, ours: advisorscope, peer, ratio, target, met: isTargetMet };
}

function formatCells(measurement: Measurement): string[] {
  const { label, unit, advisorscope, peer, ratio } = measurement;
  return [
    `${label}, ${unit}`,
    formatQuartiles(advisorscope),
    peer ? `${peer.name}: ${formatQuartiles(peer)}` : '',
    ratio === undefined ? '' : `${formatNumber(ratio)}×`,
    formatTarget(measurement),
  ];
}

function formatTarget({ target, peer, isTargetMet }: Measurement): string {
  if (!target) return '';
  const operator = target.atMost ? '≤' : '≥';
  const bound = formatNumber(target.atMost ?? target.atLeast!);
  return `${operator} ${bound}${peer ? '×' : ''}: ${isTargetMet ? 'met' : 'missed'}`;
}

function formatQuartiles({ median, low, high }: Quartiles): string {
  if (low === high) return formatNumber(median);
  return `${formatNumber(median)} (${formatNumber(low)} to ${formatNumber(high)})`;
}

function formatNumber(value: number): string {
  return value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
}
