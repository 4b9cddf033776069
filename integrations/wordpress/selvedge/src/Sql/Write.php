<?php

declare(strict_types=1);

namespace Selvedge\Sql;

/**
 * Which rows an INSERT, REPLACE, UPDATE or DELETE can change, as a condition that selects them.
 */
final class Write
{
    private const START = '~' . Text::BEFORE_VERB
        . '(INSERT|REPLACE|UPDATE|DELETE|TRUNCATE|ALTER|DROP|RENAME|LOAD)\b'
        . '(?:\s+(?:LOW_PRIORITY|HIGH_PRIORITY|DELAYED|QUICK|IGNORE|INTO|FROM|TABLE|IF\s+EXISTS)\b)*+'
        . '\s*(?:`?\w+`?\.)?`?([\w$]+)`?(\s*\(|\s+(?:SET|WHERE|VALUES?|SELECT)\b|[\s;]*$)?~is';

    /** @var string[] Those that it may write. */
    public array $tables;
    public string $verb;
    /** It names one table, in a form that is understood. */
    public bool $isPlain;
    private string $sql;

    /** Null for a statement that writes no rows. */
    public static function of(string $sql): ?self
    {
        if (!preg_match(self::START, $sql, $start)) {
            return null;
        }
        $write = new self();
        $write->sql = $sql;
        $write->verb = strtoupper($start[1]);
        $write->isPlain = isset($start[3]);
        $write->tables = [$start[2]];
        if (!$write->isPlain && $write->verb !== 'ALTER') {
            $head = preg_split('/\b(?:SET|WHERE)\b/i', (new Text($sql))->masked, 2)[0] ?? '';
            preg_match_all('/(?:\b(?:FROM|JOIN|USING|TABLE|TO) |, ?)(?:\w+\.)?(\w+)/i', $head, $others);
            $write->tables = array_values(array_unique([$start[2], ...$others[1]]));
        }
        return $write;
    }

    /**
     * Selects every row that it can change, among those that exist before it runs.
     *
     * @param array<string, string[]> $uniqueKeys The columns of each, with the primary key under PRIMARY.
     * @return string|null Null if that cannot be told.
     */
    public function condition(array $uniqueKeys): ?string
    {
        $text = new Text($this->sql);
        // Evaluating these a second time could give other rows, or have an effect.
        if (!$this->isPlain || preg_match('/@|\b(?:RAND|UUID|SLEEP|GET_LOCK) ?\(/i', $text->masked)) {
            return null;
        } elseif ($this->adds()) {
            return self::collisions($text, $uniqueKeys) ?? ($this->onlyAppends($text, $uniqueKeys) ? '0' : null);
        } elseif ($this->verb !== 'UPDATE' && $this->verb !== 'DELETE') {
            return null;
        }
        $outerWhere = '/(\((?:[^()]++|(?1))*+\))(*SKIP)(*FAIL)|\bWHERE\b/i';
        [$head, $where] = (preg_split($outerWhere, $text->masked, 2) ?: []) + ['', '1'];
        foreach ($uniqueKeys['PRIMARY'] as $column) {
            if (preg_match('/\b' . preg_quote($column, '/') . ' ?=/i', $head) && !self::keeps($text, $column, $head)) {
                return null;
            }
        }
        $where = (string) preg_replace('/ (?:ORDER BY [^()]*|LIMIT \d+)$/i', '', $where);
        // Backticks are gone from the masked text, and a column may be named like a keyword.
        $column = '/(?<![\w.\'])(?!END\b|NULL\b)([a-z_]\w*)(?= ?=)/i';
        return $text->unmask((string) preg_replace($column, '`$1`', $where));
    }

    public function adds(): bool
    {
        return $this->verb === 'INSERT' || $this->verb === 'REPLACE';
    }

    public function changesExistingRows(): bool
    {
        return $this->verb !== 'INSERT' || preg_match('/\bON\s+DUPLICATE\s+KEY\b/i', $this->sql);
    }

    public function mayAddSeveral(): bool
    {
        return (bool) preg_match('/\)\s*,\s*\(|\bSELECT\b/i', $this->sql);
    }

    /** Whether it chooses rows of the options table by the name of a transient. */
    public function isOfTransients(): bool
    {
        $name = '[\'"]%?\\\\*_(?:site\\\\*_)?transient';
        return (bool) preg_match("/(?:option_name`?\\s*(?:=|LIKE|IN\\s*\\()|VALUES\\s*\\()\\s*$name/i", $this->sql);
    }

    /**
     * Whether an INSERT of any form changes no row that exists, and leaves the primary key to the database.
     *
     * @param array<string, string[]> $uniqueKeys
     */
    private function onlyAppends(Text $text, array $uniqueKeys): bool
    {
        return $this->verb === 'INSERT' && stripos($text->masked, 'ON DUPLICATE KEY') === false
            && preg_match('/^[^(]*\(([\w, ]+)\)/', $text->masked, $columns)
            && !array_uintersect($uniqueKeys['PRIMARY'], array_map('trim', explode(',', $columns[1])), 'strcasecmp');
    }

    /** Whether an UPDATE sets a column to the value that it selects by, as those that save a whole row do. */
    private static function keeps(Text $text, string $column, string $head): bool
    {
        $held = Condition::literals(substr($text->masked, strlen("{$head}WHERE")))[strtolower($column)] ?? [];
        $assignment = '/\b' . preg_quote($column, '/') . ' ?= ?(' . Text::LITERAL . ') ?(?:,|$)/i';
        return preg_match($assignment, $head, $set) && $text->values($held) === $text->values([$set[1]]);
    }

    /**
     * Selects the rows that have the same value as a new row in a unique key.
     *
     * @param array<string, string[]> $uniqueKeys
     */
    private static function collisions(Text $text, array $uniqueKeys): ?string
    {
        if (!preg_match('/^[^(]*\(([\w, ]+)\) ?VALUES? ?(.*?)(?: ON DUPLICATE KEY .*)?$/i', $text->masked, $parts)) {
            return null;
        }
        $columns = explode(',', strtolower(str_replace(' ', '', $parts[1])));
        preg_match_all('/\(((?:[^()]++|(?R))*+)\)/', $parts[2], $rows);
        $alternatives = [];
        foreach ($rows[1] as $row) {
            $values = preg_split('/(\((?:[^()]++|(?1))*+\))(*SKIP)(*FAIL)|,/', $row) ?: [];
            if (count($values) !== count($columns)) {
                return null;
            }
            $given = array_diff(array_combine($columns, array_map('trim', $values)), ['NULL', 'null']);
            foreach ($uniqueKeys as $key) {
                $equals = [];
                // A column that is left out has its default, so only those that are given can narrow the search.
                foreach (array_intersect_key($given, array_flip(array_map('strtolower', $key))) as $column => $value) {
                    if (!preg_match('/^' . Text::LITERAL . '$/', $value)) {
                        return null;
                    }
                    $equals[] = "`$column` = $value";
                }
                if ($equals) {
                    $alternatives[] = '(' . implode(' AND ', $equals) . ')';
                }
            }
        }
        return $alternatives ? $text->unmask(implode(' OR ', $alternatives)) : '0';
    }
}
