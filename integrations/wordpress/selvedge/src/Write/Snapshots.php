<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Sql\Write;

/**
 * Finds what a request's SQL does to one table. It reads the rows before each statement runs, and once more at the
 * end, so a write that changes nothing purges nothing. In a transaction it sends no SELECT.
 */
final class Snapshots
{
    /** With more rows than this, the whole table counts as changed. */
    private const MAX_ROWS = 1000;
    private const MAX_BYTES = 8 << 20;

    private string $table;
    private Transaction $transaction;
    private bool $isUnknown = false;
    /** @var array<string, string[]>|null The columns of each unique key. */
    private ?array $uniqueKeys = null;
    private ?string $counterColumn = null;
    /** The SQL for the size of a row. */
    private string $rowSize = '0';
    /** @var array<string, array<string, string|null>|null> By a condition that selects the row. Null if it is new. */
    private array $before = [];
    /** @var array<array{array<string, string|null>|null, array<string, string|null>|null}> As `rows` gives them. */
    private array $passingChanges = [];
    /** @var string[] The conditions for the rows that were added in a transaction. */
    private array $addedInTransaction = [];
    private int $bytes = 0;
    /** The rows that the last statement added are yet to be found, by this condition and by its insert id. */
    private ?string $pending = null;
    private bool $addsSeveral = false;
    /** @var array<string, mixed> The rows that were there before the last statement, among those it could change. */
    private array $lastFound = [];

    public function __construct(string $table, Transaction $transaction)
    {
        $this->table = $table;
        $this->transaction = $transaction;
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
        $isInTransaction = $this->transaction->isOpen();
        if ($isInTransaction && $write->changesExistingRows()) {
            $this->giveUp();
            return;
        }
        $this->lastFound = $condition === '0' || $isInTransaction ? [] : $this->select($condition);
        $this->remember($this->lastFound);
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
        if (!$this->transaction->isOpen()) {
            $added = array_diff_key($this->select("$condition OR $byId"), $this->lastFound);
            $this->remember(array_fill_keys(array_keys($added), null));
        } elseif (array_push($this->addedInTransaction, "$condition OR $byId") > self::MAX_ROWS) {
            $this->giveUp();
        }
    }

    public function giveUp(): void
    {
        $this->isUnknown = true;
        $this->before = $this->passingChanges = $this->addedInTransaction = $this->lastFound = [];
        $this->pending = null;
    }

    /**
     * Each row that was written, as it was and as it is. Null stands for a row that did not or does not exist.
     *
     * @param bool $withPassing Whether to add the changes that were later undone.
     * @return array<array{array<string, string|null>|null, array<string, string|null>|null}>|null Null if unknown.
     */
    public function rows(bool $withPassing): ?array
    {
        $this->bytes = 0;
        $before = $this->before;
        $after = $this->selectAny(array_keys($before));
        $pairs = [];
        foreach ($before as $id => $row) {
            $pairs[] = [$row, $after[$id] ?? null];
        }
        foreach ($this->selectAny($this->addedInTransaction) as $row) {
            $pairs[] = [null, $row];
        }
        $pairs = array_merge($pairs, $withPassing ? $this->passingChanges : []);
        return $this->isUnknown ? null : array_filter($pairs, static fn(array $pair): bool => $pair !== [null, null]);
    }

    /**
     * A row may be changed, or deleted, and later be put back as it was. A page may have been rendered in between.
     *
     * @param array<string, array<string, string|null>|null> $rows As they are before a statement.
     */
    private function remember(array $rows): void
    {
        foreach (array_intersect_key($rows, $this->before) as $id => $row) {
            if ($row !== $this->before[$id]) {
                $this->passingChanges[] = [$this->before[$id], $row];
                $this->bytes += strlen(implode('', $row ?? []));
            }
        }
        $this->before += $rows;
        if (count($this->passingChanges) > self::MAX_ROWS) {
            $this->giveUp();
        }
    }

    /** `$wpdb->insert()` clears WordPress's copy of the last id before its own statement is seen. */
    private static function insertId(): int
    {
        global $wpdb;
        // LAST_INSERT_ID() would give an older row's after a statement that added none.
        $connection = $wpdb->dbh;
        return (int) ($wpdb->insert_id ?: ($connection instanceof \mysqli ? $connection->insert_id : 0));
    }

    /**
     * @param string[] $conditions
     * @return array<string, array<string, string|null>> As `select` gives them.
     */
    private function selectAny(array $conditions): array
    {
        return $conditions ? $this->select('(' . implode(') OR (', $conditions) . ')') : [];
    }

    /** @return array<string, array<string, string|null>> By a condition that selects the row. */
    private function select(string $condition): array
    {
        global $wpdb;
        $found = [];
        foreach ($this->rowsIfTheyFit($condition) as $row) {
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

    /** @return array<array<string, string|null>> */
    private function rowsIfTheyFit(string $condition): array
    {
        $from = "FROM `$this->table` WHERE $condition LIMIT " . (self::MAX_ROWS + 1);
        // They may be more than PHP's memory holds.
        $sizes = array_column($this->query("SELECT $this->rowSize AS size $from"), 'size');
        if (count($sizes) > self::MAX_ROWS || array_sum($sizes) > self::MAX_BYTES) {
            $this->giveUp();
        }
        return $this->isUnknown || !$sizes ? [] : $this->query("SELECT * $from");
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
            $this->rowSize .= " + COALESCE(LENGTH(`{$column['Field']}`), 0)";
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
