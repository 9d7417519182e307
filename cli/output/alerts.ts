import type { Alert, Silence } from '../../analysis/alerts/alert';
import { formatAlertLines } from '../../analysis/alerts/evaluate';
import { sanitizeTerminalText } from '../../common/format';
import { renderSections, type Section } from './text';

/** Renders the output of `check`: one section for each firing alert, and then the active silences. */
export function renderAlerts(
  { firing, silences }: { firing: Alert[]; silences: Silence[] },
  backendName: string,
): string {
  const silenceLines = silences.map((silence) => `  ${renderSilence(silence)}`);
  const body = renderSections([...firing.map(buildAlertSection), { title: 'Silences', body: silenceLines.join('\n') }]);
  if (firing.length > 0) return body;
  const statusLine = `No alert is firing in ${backendName}.`;
  return body ? `${statusLine}\n\n${body}` : statusLine;
}

export function renderSilence({ rule, service, until }: Silence): string {
  return sanitizeTerminalText(`${rule} is silenced for ${service ?? 'every service'} until ${formatUtcTime(until)}.`);
}

function buildAlertSection(alert: Alert): Section {
  const labels: string[] = [alert.id, alert.severity];
  if (alert.stopped) labels.push('no longer occurring');
  if (alert.silencedUntil) labels.push(`silenced until ${formatUtcTime(alert.silencedUntil)}`);
  const lines = formatAlertLines(alert).map((line) => `  ${line}`);
  return { title: `${alert.title} (${labels.join(', ')})`, body: lines.join('\n') };
}

/** Formats `2027-01-08T12:30:00.000Z` as `2027-01-08 12:30 UTC`. */
function formatUtcTime(isoTime: string): string {
  return `${isoTime.slice(0, 'YYYY-MM-DDTHH:MM'.length).replace('T', ' ')} UTC`;
}
