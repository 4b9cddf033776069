<?php

declare(strict_types=1);

namespace Selvedge\Sql;

/**
 * Finds the columns that a condition holds to a few values. `a = 1 AND (b IN (2, 3) OR b = 4) AND c > 5` holds
 * `a` to 1, and `b` to 2, 3 or 4. A row with any other value there cannot match.
 */
final class Condition
{
    private const TOKEN = '/([a-z_][\w.]*)(?: ?= ?(' . Text::LITERAL . ')| IN ?\( ?(' . Text::LITERAL
        . '(?: ?, ?' . Text::LITERAL . ')*+) ?\))|[\w.]+|\S/i';

    private Text $text;
    /** @var string[][] The matches of TOKEN. */
    private array $tokens = [];
    private int $position = 0;

    /**
     * @param string $condition A piece of the masked text.
     * @return array<string, string[]> By each column's name in lower case, with its table if that was written.
     */
    public static function values(Text $text, string $condition): array
    {
        // These change what an AND beside them means.
        if (preg_match('/\b(?:CASE|XOR)\b|\|\|/i', $condition)) {
            return [];
        }
        $self = new self();
        $self->text = $text;
        return preg_match_all(self::TOKEN, $condition, $self->tokens, PREG_SET_ORDER) ? $self->anyOf() : [];
    }

    /** @return array<string, string[]> */
    private function anyOf(): array
    {
        $values = $this->allOf();
        while ($this->takes('OR')) {
            $other = $this->allOf();
            $values = array_merge_recursive(array_intersect_key($values, $other), array_intersect_key($other, $values));
        }
        return $values;
    }

    /** @return array<string, string[]> */
    private function allOf(): array
    {
        $values = $this->term();
        while ($this->takes('AND')) {
            $values += $this->term();
        }
        return $values;
    }

    /** @return array<string, string[]> Nothing unless the term is one comparison, or one pair of brackets. */
    private function term(): array
    {
        $parts = [];
        while (!in_array(strtoupper($this->tokens[$this->position][0] ?? ')'), [')', 'AND', 'OR'], true)) {
            $token = $this->tokens[$this->position++];
            if ($token[0] === '(') {
                $parts[] = $this->anyOf();
                $this->takes(')');
            } elseif (isset($token[1])) {
                $literals = explode(',', str_replace(' ', '', $token[3] ?? $token[2]));
                $parts[] = [strtolower($token[1]) => array_map([$this->text, 'value'], $literals)];
            } else {
                $parts[] = [];
            }
        }
        return count($parts) === 1 ? $parts[0] : [];
    }

    private function takes(string $word): bool
    {
        $isNext = strcasecmp($this->tokens[$this->position][0] ?? '', $word) === 0;
        $this->position += (int) $isNext;
        return $isNext;
    }
}
