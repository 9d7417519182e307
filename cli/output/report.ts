import { NOT_INSTRUMENTED_FIX } from '../../analysis/query/data-quality';
import type { ReportRequest, UsageReport } from '../../analysis/report/report';
import { FILTER_OPTIONS } from '../../collector/store/dimensions';
import { formatCount, formatQuantity, sanitizeTerminalText } from '../../common/format';
import { renderCostliestConversations, renderGroupTable } from './report-breakdown';
import { renderAdvisorSection, renderCostSection, renderResultsSection } from './report-sections';
import { formatBold, renderBulletList, renderSections } from './text';

/** Renders the text output of `report`. */
export function renderReport(report: UsageReport, request: ReportRequest, backendName: string): string {
  const notes = renderBulletList(listNotes(report));
  if (report.groups.length === 0) {
    const message = renderEmptyReportMessage(request, backendName);
    return notes ? `${message}\n\n${notes}` : message;
  }
  const body = renderSections([
    { title: 'Cost', body: renderCostSection(report) },
    { title: 'Advisor', body: renderAdvisorSection(report) },
    { title: 'Results', body: report.results ? renderResultsSection(report) : '' },
    { title: `By ${report.by.replaceAll(',', ', ')}`, body: renderGroupTable(report) },
    {
      title: 'Costliest conversations',
      body: report.by === 'conversation' ? '' : renderCostliestConversations(report),
    },
    { title: 'Notes', body: notes },
  ]);
  return `${renderHeading(report, request)}\n\n${body}`;
}

/** Describes each filter of `request`, except its time range. */
function describeFilters(request: ReportRequest): string[] {
  const descriptions = FILTER_OPTIONS.filter(({ name }) => request[name]).map(({ name }) => `${name} ${request[name]}`);
  const tagFilters = [request.where ?? []].flat().filter(Boolean);
  return [...descriptions, ...tagFilters];
}

function renderEmptyReportMessage(request: ReportRequest, backendName: string): string {
  const filters = describeFilters(request);
  if (request.from || request.to) filters.push('this range');
  if (filters.length > 0) return `No calls match ${filters.join(' and ')} in ${backendName}.`;
  return (
    `No calls yet in ${backendName}.\n` +
    'Trace an agent with "node --import advisorscope/register agent.js" while "advisorscope serve" runs,\n' +
    'or with "advisorscope run -- COMMAND", or read Claude Code\'s history with "advisorscope import".'
  );
}

function renderHeading(report: UsageReport, request: ReportRequest): string {
  const { firstDay, lastDay, timezone } = report.range;
  const calls = formatQuantity(report.calls, 'call');
  const days = firstDay === lastDay ? firstDay : `${firstDay} to ${lastDay}`;
  const parts = [
    report.conversations > 0 ? `${calls} in ${formatQuantity(report.conversations, 'conversation')}` : calls,
    `${days} (${timezone})`,
    ...describeFilters(request),
  ];
  if (report.simulated) parts.push('simulated');
  return formatBold(sanitizeTerminalText(parts.join(', ')));
}

function listNotes(report: UsageReport): string[] {
  const notes = [...report.caveats];
  for (const { kind, service, reason, count } of report.losses) {
    const origin = service ? ` from ${service}` : '';
    notes.push(`${formatCount(count)} ${kind.replace('_', ' ')}${origin}: ${reason}.`);
  }
  if (report.failedCalls > 0) notes.push(`${formatQuantity(report.failedCalls, 'call')} failed, with no tokens.`);
  if (report.unmatchedResults > 0) {
    const results = formatQuantity(report.unmatchedResults, 'result');
    notes.push(`The store has no calls for ${results}. Do the conversation ids match?`);
  }
  for (const service of report.neverAnswered) {
    notes.push(`${service} got no answer from its advisor, so any savings come only from using a cheaper model.`);
  }
  for (const service of report.uninstrumentedServices) {
    notes.push(
      `${service} is not yet instrumented: it sends only other instrumentations' spans. ${NOT_INSTRUMENTED_FIX}`,
    );
  }
  return notes;
}
