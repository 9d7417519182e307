import type { UsageReport } from '../../analysis/report/report';
import { formatCount, formatDuration, formatQuantity, formatSignedUsd, formatUsd } from '../../common/format';
import { formatCostsByRole } from './report-sections';

/** Renders the lines that `run` prints after its child process has exited. */
export function renderRunSummary(report: UsageReport): string[] {
  const { cost, pauseMs } = report;
  const { executor, advisor, total } = formatCostsByRole(report);
  const toolFees = cost.tools > 0 ? `, tools ${formatUsd(cost.tools)}` : '';
  const lines = [
    `${formatQuantity(report.calls, 'call')} cost ${total}: executor ${executor}, advisor ${advisor}${toolFees}`,
  ];
  if (report.savings !== null) {
    const pause =
      pauseMs.measured > 0 ? `, pause p50 ${formatDuration(pauseMs.p50)} (${pauseMs.measured} measured)` : '';
    lines.push(
      `${formatQuantity(report.consultations, 'consultation')}, ${formatCount(report.answeredConsultations)} answered` +
        `${pause}; estimated savings against all-Opus ${formatSignedUsd(report.savings)}`,
    );
  }
  if (report.failedCalls > 0) lines.push(`${formatQuantity(report.failedCalls, 'call')} failed`);
  return [...lines, ...report.caveats];
}
