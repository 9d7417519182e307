import type { Advice, AdviceItem, ServiceAdvice } from '../../analysis/advice/advise';
import { formatCount, formatRoundedUsd, sanitizeTerminalText } from '../../common/format';
import { formatBold, renderBulletList, renderSections } from './text';

/** An item that is based on at most this many days of data gets a warning that its monthly saving is rough. */
const MAX_ROUGH_ESTIMATE_DAYS = 1.05;

/** Renders the output of `advise`: one section for each service. */
export function renderAdvice({ services, notes }: Advice): string {
  if (services.length === 0) return 'Too little data: no call in this range is known to have had the advisor enabled.';
  return renderSections([
    ...services.map((advice) => ({ title: advice.service, body: renderServiceAdvice(advice) })),
    { title: 'Notes', body: renderBulletList(notes) },
  ]);
}

function renderServiceAdvice(advice: ServiceAdvice): string {
  const statusLines = [
    ...advice.currentSettings.map((settings) => `Current settings: ${settings}.`),
    advice.breakEven,
    ...advice.incidents.map((incident) => incident.summary),
    advice.verdict,
  ];
  const qualityNeutralItems = advice.items.filter((item) => !item.affectsAnswers);
  const qualityAffectingItems = advice.items.filter((item) => item.affectsAnswers);

  const paragraphs = [statusLines.map((line) => `  ${sanitizeTerminalText(line)}`).join('\n')];
  if (qualityNeutralItems.length > 0) {
    paragraphs.push(`  Cannot affect answers:\n${renderItems(qualityNeutralItems)}`);
  }
  if (qualityAffectingItems.length > 0) {
    paragraphs.push(`  Can affect answers, so run an experiment first:\n${renderItems(qualityAffectingItems)}`);
    paragraphs.push(`  ${qualityAffectingItems[0]!.experiment}`);
  }
  if (advice.ruledOut.length > 0) paragraphs.push(`  Not recommended:\n${renderBulletList(advice.ruledOut)}`);
  return paragraphs.join('\n\n');
}

function renderItems(items: AdviceItem[]): string {
  return items.map(renderItem).join('\n\n');
}

function renderItem(item: AdviceItem, index: number): string {
  const period =
    item.observedDays > MAX_ROUGH_ESTIMATE_DAYS
      ? `${formatCount(item.observedDays)} days`
      : 'a day or less, so the monthly estimate is rough';
  const title = formatBold(sanitizeTerminalText(item.title));
  const detailLines = [
    `Evidence  ${item.evidence} (${item.executor} with ${item.advisor}, over ${period})`,
    `Assumes   ${item.assumption}`,
    `Setting   ${item.setting}`,
  ];
  return [
    `  ${index + 1}. ${title}: saves about ${formatRoundedUsd(item.monthlySaving)} a month`,
    ...detailLines.map((line) => `     ${sanitizeTerminalText(line)}`),
  ].join('\n');
}
