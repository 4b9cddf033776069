<?php

declare(strict_types=1);

namespace Selvedge\Sql;

/**
 * What a SELECT reads. Where it is in doubt, it names more rows and columns than are read, never fewer.
 */
final class Select
{
    private const SUBQUERY = '/\( ?(SELECT\b(?:[^()]++|(\((?:[^()]++|(?2))*+\)))*+)\)/i';
    private const CLAUSES = '/\bFROM\b(.*?)(?:\bWHERE\b(.*?))?'
        . '(?:\b(?:GROUP BY|HAVING|ORDER BY|LIMIT|FOR UPDATE)\b|$)/i';
    private const TABLE = '/^[ (]*(?:\w+\.)?([a-z_\d][\w$]*)(?: (?:AS )?(?!(?:ON|USING|USE|FORCE|IGNORE)\b)(\w+))?/i';
    private const JOIN = '/\b(?:(?:NATURAL|LEFT|RIGHT|INNER|OUTER|CROSS) )*(?:STRAIGHT_)?JOIN\b'
        . '|(\((?:[^()]++|(?1))*+\))(*SKIP)(*FAIL)|,/i';
    /** Words that cannot be a column's name unless quoted, and that nearly every statement has. */
    private const KEYWORDS = [
        'select', 'from', 'where', 'and', 'or', 'not', 'in', 'is', 'null', 'as', 'on', 'by', 'asc', 'desc', 'join',
        'left', 'inner', 'outer', 'distinct', 'like',
    ];
    /** In backticks, these are columns. Each is given QUOTED as an ending, so that no pattern takes it for SQL. */
    private const QUOTED_KEYWORD = '/`(select|from|where|and|or|not|in|is|null|as|on|by|asc|desc|join|left|right|inner'
        . '|outer|cross|natural|distinct|like|limit|having|union|intersect|except|using|use|force|ignore|case|xor)`/i';
    private const QUOTED = '__quoted';

    /**
     * Each mention of a table, with the values to which its columns are held, and a number for its query or subquery.
     *
     * @var array<array{table: string, values: array<string, string[]>, query: int}>
     */
    public array $tables = [];
    /** @var string[] Every word that could name a column, sorted, and `*` if it takes whole rows. */
    public array $columns;

    public function __construct(string $sql)
    {
        $text = new Text($sql, [self::QUOTED_KEYWORD => '$1' . self::QUOTED]);
        $this->readQuery($text, $text->masked);
        $plain = strtolower(str_ireplace('COUNT(*)', '', $text->masked));
        preg_match_all('/\b[a-z_]\w*+(?![.(])|\*/', $plain, $words);
        $columns = array_diff(array_unique($words[0]), self::KEYWORDS, array_column($this->tables, 'table'));
        $this->columns = str_contains($plain, self::QUOTED) ? str_replace(self::QUOTED, '', $columns) : $columns;
        sort($this->columns, SORT_STRING);
    }

    private function readQuery(Text $text, string $query): void
    {
        $outer = preg_replace_callback(self::SUBQUERY, function (array $found) use ($text): string {
            $this->readQuery($text, $found[1]);
            return '(?)';
        }, $query);
        if ($outer === null) {
            throw new \RuntimeException('a statement is too deep to read');
        }
        foreach (preg_split('/\b(?:UNION|INTERSECT|EXCEPT)\b/i', $outer) ?: [] as $part) {
            // As in EXTRACT(YEAR FROM day), which names no table.
            $part = (string) preg_replace('/(\b(?:EXTRACT|TRIM|SUBSTRING) ?\([^()]*)\bFROM\b/i', '$1', $part);
            if (preg_match(self::CLAUSES, $part, $clauses)) {
                $this->readTables($text, $clauses[1], $clauses[2] ?? '');
            }
        }
    }

    private function readTables(Text $text, string $from, string $where): void
    {
        $query = count($this->tables);
        $held = Condition::literals($where);
        // A join in brackets is read as if it had none, so its ON may belong to any of its tables.
        $isNested = preg_match('/(^|JOIN|,) ?\( ?[\w(]/i', $from);
        $joins = preg_split(self::JOIN, $isNested ? strtr($from, '()', '  ') : $from) ?: [];
        $trustsOn = !$isNested && stripos($from, 'RIGHT ') === false;
        foreach ($joins as $join) {
            if (!preg_match(self::TABLE, $join, $named)) {
                continue;
            }
            $on = $trustsOn && preg_match('/\bON\b(.*)/i', $join, $found) ? Condition::literals($found[1]) : [];
            $qualifier = strtolower($named[2] ?? $named[1]) . '.';
            $values = [];
            foreach ($held + $on as $column => $list) {
                $column = str_replace(self::QUOTED, '', $column);
                if (str_starts_with($column, $qualifier)) {
                    $values[substr($column, strlen($qualifier))] = $text->values($list);
                } elseif (!str_contains($column, '.')) {
                    // It may be another table's. Shape allows for a column that the table lacks.
                    $values[$column] = $text->values($list);
                }
            }
            $this->tables[] = ['table' => $named[1], 'values' => $values, 'query' => $query];
        }
    }
}
