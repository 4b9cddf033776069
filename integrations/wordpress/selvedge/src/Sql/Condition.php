<?php

declare(strict_types=1);

namespace Selvedge\Sql;

/**
 * Finds the columns that a condition holds to a few values. `a = 1 AND (b IN (2, 3) OR b = 4) AND c > 5` holds
 * `a` to 1, and `b` to 2, 3 or 4. A row with any other value there cannot match.
 */
final class Condition
{
    /** A comparison, a bracket, AND, OR, or else a run of anything, up to the next of the last four. */
    private const TOKEN = '/([a-z_][\w.]*+)(?: ?= ?(' . Text::LITERAL . ')| IN ?\( ?(' . Text::LITERAL
        . '(?: ?, ?' . Text::LITERAL . ')*+) ?\))|[()]|(?:AND|OR)\b|(?! )(?:(?!\b(?:AND|OR)\b)(?:\w++|[^\w()]))++/i';
    private const ENDS_TERM = [')' => true, 'AND' => true, 'OR' => true];

    /** @var string[] In upper case. */
    private array $tokens;
    /** @var string[][] The groups of TOKEN. */
    private array $groups = [];
    private int $position = 0;

    /**
     * @param string $condition A piece of the masked text.
     * @return array<string, string[]> By each column's name in lower case, with its table if that was written.
     */
    public static function literals(string $condition): array
    {
        // These change what an AND beside them means.
        if (preg_match('/\b(?:CASE|XOR)\b|\|\|/i', $condition)) {
            return [];
        }
        $self = new self();
        if (!preg_match_all(self::TOKEN, strtoupper($condition), $self->groups)) {
            return [];
        }
        $self->tokens = $self->groups[0];
        return array_change_key_case($self->anyOf());
    }

    /** @return array<string, string[]> */
    private function anyOf(): array
    {
        $values = $this->allOf();
        while (($this->tokens[$this->position] ?? '') === 'OR') {
            $this->position++;
            $other = $this->allOf();
            $values = array_merge_recursive(array_intersect_key($values, $other), array_intersect_key($other, $values));
        }
        return $values;
    }

    /** @return array<string, string[]> */
    private function allOf(): array
    {
        $values = $this->term();
        while (($this->tokens[$this->position] ?? '') === 'AND') {
            $this->position++;
            $values += $this->term();
        }
        return $values;
    }

    /** @return array<string, string[]> Nothing unless the term is one comparison, or one pair of brackets. */
    private function term(): array
    {
        $values = [];
        for ($parts = 0; !isset(self::ENDS_TERM[$this->tokens[$this->position] ?? ')']); $parts++) {
            $at = $this->position++;
            if ($this->tokens[$at] === '(') {
                $values = $this->anyOf();
                $this->position++;
            } elseif ($this->groups[1][$at] !== '') {
                $literals = $this->groups[2][$at] . $this->groups[3][$at];
                $values = [$this->groups[1][$at] => \explode(',', \str_replace(' ', '', $literals))];
            }
        }
        return $parts === 1 ? $values : [];
    }
}
