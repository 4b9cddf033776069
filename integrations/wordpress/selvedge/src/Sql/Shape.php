<?php

declare(strict_types=1);

namespace Selvedge\Sql;

use Selvedge\Bookkeeping;

/**
 * One way in which pages read a table: the columns by whose values they choose rows, and those that they use.
 * A page is tagged with the shape and the values. A write finds the same tags from the rows that it changed.
 */
final class Shape
{
    /** A statement that names more rows than this counts as reading them all. */
    private const MAX_ROWS = 40;
    /** MySQL takes many spellings of a date, or of a text that is not ASCII, for the same, and "12-a-slug" for 12. */
    private const INEXACT = '/^\d+[-:_\/ ]|[^ -~]/';
    /** Stands for the key of every row. */
    public const ANY_KEY = '*';
    /** Before a column's name, it marks a count that the reader itself raises. */
    private const OWN_COUNT = '+';

    public string $table;
    /** @var string[] */
    private array $keyColumns;
    /** @var string[] */
    private array $columns;

    /**
     * @param string[] $keyColumns
     * @param string[] $columns
     */
    private function __construct(string $table, array $keyColumns, array $columns)
    {
        $this->table = $table;
        $this->keyColumns = $keyColumns;
        $this->columns = $columns;
    }

    /**
     * @param array<string, string[]> $values Those to which a statement holds the table's columns.
     * @param string[] $columns
     * @return array{self, string[]} The shape, and the key of each row that may be read.
     */
    public static function ofRead(string $table, array $values, array $columns): array
    {
        $keyColumns = [];
        $keys = [''];
        ksort($values);
        foreach ($values as $column => $list) {
            $list = array_unique(array_map([self::class, 'comparable'], $list));
            if (count($list) * count($keys) > self::MAX_ROWS || preg_grep(self::INEXACT, $list)) {
                continue;
            }
            $keyColumns[] = $column;
            $longer = [];
            foreach ($keys as $key) {
                array_push($longer, ...array_map(static fn(string $value): string => "$key$value|", $list));
            }
            $keys = $longer;
        }
        return [new self($table, $keyColumns, $columns), $keys];
    }

    public static function named(string $name): self
    {
        [$table, $keyColumns, $columns] = explode(' ', $name, 3) + ['', '', ''];
        return new self($table, array_filter(explode(',', $keyColumns)), explode(',', $columns));
    }

    public function name(): string
    {
        return "$this->table " . implode(',', $this->keyColumns) . ' ' . implode(',', $this->columns);
    }

    public function withoutKey(): self
    {
        return new self($this->table, [], $this->columns);
    }

    /**
     * The same for a page that counts its renders in these columns. Only other writes of them change it.
     *
     * @param string[] $counts
     */
    public function butForCounts(array $counts): self
    {
        $marked = preg_filter('/^(?=\w+$)/', self::OWN_COUNT, $counts);
        return new self($this->table, $this->keyColumns, array_merge($this->columns, $marked));
    }

    /**
     * @param array<string, string|null>|null $before The row, with names in lower case, or null if it is new.
     * @param array<string, string|null>|null $after Null if it was deleted.
     * @param bool $isCounting Whether the change is that a render has raised counts.
     * @return string[] The keys whose readers could see the change, or ANY_KEY.
     */
    public function keysChanged(?array $before, ?array $after, bool $isCounting): array
    {
        if ($before && $after && !$this->usesAny(self::changedColumns($before, $after), $isCounting)) {
            return [];
        }
        $keys = [];
        foreach (array_filter([$before, $after]) as $row) {
            $key = '';
            foreach ($this->keyColumns as $column) {
                if (!array_key_exists($column, $row)) {
                    // It belongs to a table that was joined to this one.
                    return [self::ANY_KEY];
                }
                $key .= self::comparable((string) $row[$column]) . '|';
            }
            $keys[] = $key;
        }
        return $keys;
    }

    /**
     * @param array<string, string|null> $before
     * @param array<string, string|null> $after
     * @return string[]
     */
    public static function changedColumns(array $before, array $after): array
    {
        $differs = static fn(string $column): bool => ($before[$column] ?? null) !== $after[$column];
        return array_filter(array_map('strval', array_keys($after)), $differs);
    }

    /** @param string[] $columns */
    private function usesAny(array $columns, bool $isCounting): bool
    {
        $takesAll = in_array('*', $this->columns, true);
        foreach ($columns as $column) {
            if ($isCounting && in_array(self::OWN_COUNT . $column, $this->columns, true)) {
                continue;
            }
            if (in_array($column, $this->columns, true) || ($takesAll && !Bookkeeping::isColumn($column))) {
                return true;
            }
        }
        return false;
    }

    /** The same for two values that MySQL finds equal. */
    private static function comparable(string $value): string
    {
        $value = rtrim($value, ' ');
        return is_numeric($value) ? (string) (float) $value : strtolower(remove_accents($value, 'en_US'));
    }
}
