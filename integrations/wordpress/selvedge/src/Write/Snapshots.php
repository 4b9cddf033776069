<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Sql\Write;

/**
 * Finds what a request's SQL does to one table. It reads the rows before each statement runs, and once more at the
 * end, so a write that changes nothing purges nothing.
 */
final class Snapshots
{
    /** With more rows than this, the whole table counts as changed. */
    private const MAX_ROWS = 1000;
    private const MAX_BYTES = 8 << 20;

    private string $table;
    private bool $isUnknown = false;
    /** @var array<string, string[]>|null The columns of each unique key. */
    private ?array $uniqueKeys = null;
    private ?string $counterColumn = null;
    /** @var array<string, array<string, string|null>|null> By a condition that selects the row. Null if it is new. */
    private array $before = [];
    private int $bytes = 0;
    /** The rows that the last statement added are yet to be found, by this condition and by its insert id. */
    private ?string $pending = null;
    private bool $addsSeveral = false;

    public function __construct(string $table)
    {
        $this->table = $table;
    }

    public function beforeWrite(Write $write): void
    {
        if ($this->isUnknown) {
            return;
        }
        $this->uniqueKeys ??= $this->readKeys();
        $condition = isset($this->uniqueKeys['PRIMARY']) ? $write->condition($this->uniqueKeys) : null;
        if ($condition === null || ($condition === '0' && $this->counterColumn === null)) {
            $this->giveUp();
            return;
        }
        $this->before += $condition === '0' ? [] : $this->select($condition);
        if ($write->adds()) {
            $this->pending = $condition;
            $this->addsSeveral = $write->mayAddSeveral();
        }
    }

    /** Called before the next statement of any kind, while the insert id is still that of this table's. */
    public function afterWrite(): void
    {
        $condition = $this->pending;
        $this->pending = null;
        if ($condition === null) {
            return;
        }
        $first = $this->counterColumn === null ? 0 : self::insertId();
        // The ids of several new rows need not be adjacent, so that may take in those of other requests.
        $byId = $first > 0 ? "`$this->counterColumn` " . ($this->addsSeveral ? '>=' : '=') . " '$first'" : '0';
        $this->before += array_fill_keys(array_keys($this->select("$condition OR $byId")), null);
    }

    public function giveUp(): void
    {
        $this->isUnknown = true;
        $this->before = [];
        $this->pending = null;
    }

    /**
     * Each row that was written, as it was and as it is. Null stands for a row that did not or does not exist.
     *
     * @return array<array{array<string, string|null>|null, array<string, string|null>|null}>|null Null if unknown.
     */
    public function rows(): ?array
    {
        $this->bytes = 0;
        $before = $this->before;
        $after = $before ? $this->select('(' . implode(') OR (', array_keys($before)) . ')') : [];
        $pairs = [];
        foreach ($before as $id => $row) {
            $pairs[] = [$row, $after[$id] ?? null];
        }
        return $this->isUnknown ? null : array_filter($pairs, static fn(array $pair): bool => $pair !== [null, null]);
    }

    /** `$wpdb->insert()` clears WordPress's copy of the last id before its own statement is seen. */
    private static function insertId(): int
    {
        global $wpdb;
        // LAST_INSERT_ID() would give an older row's after a statement that added none.
        $connection = $wpdb->dbh;
        return (int) ($wpdb->insert_id ?: ($connection instanceof \mysqli ? $connection->insert_id : 0));
    }

    /** @return array<string, array<string, string|null>> By a condition that selects the row. */
    private function select(string $condition): array
    {
        global $wpdb;
        $found = [];
        foreach ($this->query("SELECT * FROM `$this->table` WHERE $condition LIMIT " . (self::MAX_ROWS + 1)) as $row) {
            $equals = [];
            foreach ($this->uniqueKeys['PRIMARY'] ?? [] as $column) {
                $equals[] = "`$column` = " . $wpdb->remove_placeholder_escape($wpdb->prepare('%s', $row[$column]));
            }
            $id = implode(' AND ', $equals);
            $found[$id] = array_change_key_case($row);
            $this->bytes += isset($this->before[$id]) ? 0 : strlen(implode('', $row));
        }
        if (count($found + $this->before) > self::MAX_ROWS || $this->bytes > self::MAX_BYTES) {
            $this->giveUp();
        }
        return $this->isUnknown ? [] : $found;
    }

    /** @return array<string, string[]> */
    private function readKeys(): array
    {
        $keys = [];
        foreach ($this->query("SHOW KEYS FROM `$this->table`") as $part) {
            if (!$part['Non_unique']) {
                $keys[$part['Key_name']][] = (string) $part['Column_name'];
            }
        }
        foreach ($this->query("SHOW COLUMNS FROM `$this->table`") as $column) {
            if (stripos((string) $column['Extra'], 'auto_increment') !== false) {
                $this->counterColumn = $column['Field'];
            }
        }
        return $keys;
    }

    /** @return array<array<string, string|null>> */
    private function query(string $sql): array
    {
        global $wpdb;
        $wasSuppressed = $wpdb->suppress_errors();
        $rows = (array) $wpdb->get_results($sql, ARRAY_A);
        $wpdb->suppress_errors($wasSuppressed);
        if ($wpdb->last_error) {
            $this->giveUp();
        }
        return $rows;
    }
}
