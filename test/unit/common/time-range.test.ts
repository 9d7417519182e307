import { afterEach, describe, expect, test, vi } from 'vitest';
import { InvalidInputError } from '../../../common/errors';
import { toIsoTimeOrNull } from '../../../common/time';
import { hasWholeHourOffset, parseTime, parseTimeRange, resolveTimeZone } from '../../../common/time-range';

const NOW = Date.parse('2026-12-15T12:00Z');

afterEach(() => {
  vi.useRealTimers();
});

describe('time parsing', () => {
  test.each([
    ['now', '2026-12-15T12:00Z'],
    ['90m', '2026-12-15T10:30Z'],
    ['12h', '2026-12-15T00:00Z'],
    ['7d', '2026-12-08T12:00Z'],
    ['now-2w', '2026-12-01T12:00Z'],
    ['1000000000000', '2001-09-09T01:46:40Z'],
    ['2026-12-01T14:30Z', '2026-12-01T14:30Z'],
    ['2026-12-01 14:30+02:00', '2026-12-01T12:30Z'],
    ['2026-12-01T14:30:15.250-05:00', '2026-12-01T19:30:15.250Z'],
  ])('parses %s as %s for either boundary and any time zone', (text, expected) => {
    expect(parseTime(text, 'from', NOW)).toBe(Date.parse(expected));
    expect(parseTime(text, 'to', NOW, 'Asia/Tokyo')).toBe(Date.parse(expected));
  });

  test.each([
    ['2026-12-31', undefined, '2026-12-31T00:00Z', '2027-01-01T00:00Z'],
    ['2026-12', undefined, '2026-12-01T00:00Z', '2027-01-01T00:00Z'],
    ['2028-02-29', undefined, '2028-02-29T00:00Z', '2028-03-01T00:00Z'],
    ['2026-12-31', 'Asia/Kolkata', '2026-12-30T18:30Z', '2026-12-31T18:30Z'],
    // Daylight saving time: a 23-hour day, a 25-hour day, a month with a transition, and a day that starts at 01:00.
    ['2026-03-29', 'Europe/Berlin', '2026-03-28T23:00Z', '2026-03-29T22:00Z'],
    ['2026-11-01', 'America/New_York', '2026-11-01T04:00Z', '2026-11-02T05:00Z'],
    ['2026-10', 'Europe/Berlin', '2026-09-30T22:00Z', '2026-10-31T23:00Z'],
    ['2026-03-08', 'America/Havana', '2026-03-08T05:00Z', '2026-03-09T04:00Z'],
  ])('expands %s in time zone %s to [%s, %s)', (text, timeZone, start, end) => {
    expect(parseTime(text, 'from', NOW, timeZone)).toBe(Date.parse(start));
    expect(parseTime(text, 'to', NOW, timeZone)).toBe(Date.parse(end));
  });

  test.each([
    ['2026-12-01 14:30', undefined, '2026-12-01T14:30Z'],
    ['2026-12-01T14:30:15.250', 'Europe/Berlin', '2026-12-01T13:30:15.250Z'],
    ['2026-03-29T01:59', 'Europe/Berlin', '2026-03-29T00:59Z'],
    ['2026-03-29T03:00', 'Europe/Berlin', '2026-03-29T01:00Z'],
  ])('parses the local time %s in time zone %s as %s', (text, timeZone, expected) => {
    expect(parseTime(text, 'from', NOW, timeZone)).toBe(Date.parse(expected));
  });

  test('treats 1d as 24 hours across a daylight saving transition', () => {
    expect(parseTime('1d', 'from', Date.parse('2026-03-29T12:00Z'), 'Europe/Berlin')).toBe(
      Date.parse('2026-03-28T12:00Z'),
    );
  });

  test.each([
    'yesterday',
    '-7d',
    '1.5h',
    '3y',
    '1000000000',
    '2026-02-29',
    '2026-13',
    '01/02/2026',
    '2026-12-01T25:00',
  ])('rejects %s and names it', (text) => {
    expect(() => parseTime(text, 'from', NOW)).toThrow(InvalidInputError);
    expect(() => parseTime(text, 'from', NOW)).toThrow(text);
  });
});

describe('ranges', () => {
  test('includes the end date and applies the time zone to both boundaries', () => {
    const range = parseTimeRange({ from: '2026-12-01', to: '2026-12-01' }, NOW, 'Asia/Tokyo');
    expect([range.from, range.to]).toEqual([Date.parse('2026-11-30T15:00Z'), Date.parse('2026-12-01T15:00Z')]);
  });

  test('leaves an omitted boundary undefined', () => {
    expect(parseTimeRange({ from: 'now' }, NOW).to).toBeUndefined();
    expect(parseTimeRange({ to: 'now' }, NOW).from).toBeUndefined();
  });

  test.each([
    ['1h', '2h', /1h.*2h/],
    ['2026-12-02', '2026-12-01', /2026-12-02.*2026-12-01/],
    ['1000000000000', '2000-01', /2001-09-09T01:46:40.*2000-01/],
  ])('rejects the empty range from %s to %s and names both boundaries', (start, end, expectedMessage) => {
    expect(() => parseTimeRange({ from: start, to: end }, NOW)).toThrow(expectedMessage);
  });

  test('formats a boundary as ISO 8601, or as null if it is undefined', () => {
    expect([toIsoTimeOrNull(0), toIsoTimeOrNull(undefined)]).toEqual(['1970-01-01T00:00:00.000Z', null]);
  });
});

describe('time zones', () => {
  test.each([
    ['europe/berlin', 'Europe/Berlin'],
    ['utc', 'UTC'],
    ['Etc/GMT+5', 'Etc/GMT+5'],
  ])('normalizes %s to %s', (name, expected) => {
    expect(resolveTimeZone(name)).toBe(expected);
  });

  test.each(['Mars/Olympus', '+02:00', "UTC'"])('rejects %s and names it', (name) => {
    expect(() => resolveTimeZone(name)).toThrow(InvalidInputError);
    expect(() => resolveTimeZone(name)).toThrow(name);
  });

  test.each([
    [undefined, true],
    ['America/New_York', true],
    ['Asia/Kolkata', false],
    // UTC+11:00 in January and UTC+10:30 in July.
    ['Australia/Lord_Howe', false],
  ])('reports whether the UTC offset of %s is always a multiple of one hour', (timeZone, expected) => {
    vi.setSystemTime(NOW);
    expect(hasWholeHourOffset(timeZone)).toBe(expected);
  });
});
