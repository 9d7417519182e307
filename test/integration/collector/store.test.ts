import { describe } from 'vitest';
import { defineStoreTests } from '../../support/store-suite';

// To run these tests against a ClickHouse server instead of the embedded engine, set TEST_CLICKHOUSE_URL, for example
// to http://user:password@127.0.0.1:8123.
const serverUrl = process.env.TEST_CLICKHOUSE_URL;
describe('Store', () => defineStoreTests(serverUrl ? async () => serverUrl : undefined));
