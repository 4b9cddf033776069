<?php

declare(strict_types=1);

namespace Selvedge\Sql;

/**
 * A statement in a form that patterns can be matched against. Each string is replaced by its number, as in '0',
 * so that no text in it can be taken for SQL. Comments and backticks are gone, and white space is single.
 */
final class Text
{
    /** A pattern for the spaces and comments before a statement's first word. */
    public const BEFORE_VERB = '^(?:\s+|/\*.*?\*/|(?:--\s|#)[^\n]*)*+';
    public const LITERAL = '(?:\'\d+\'|-?\d+(?:\.\d+)?(?![\w.]))';

    private const STRING_OR_COMMENT = '~\'(?:[^\'\\\\]++|\\\\.|\'\')*+\'|"(?:[^"\\\\]++|\\\\.|"")*+"'
        . '|/\*.*?\*/|(?:--\s|#)[^\n]*~s';

    public string $masked;
    /** @var string[] As they were written, with their quotes. */
    private array $strings = [];

    /** @param array<string, string> $renames Patterns for names in backticks, and what replaces each. */
    public function __construct(string $sql, array $renames = [])
    {
        $masked = preg_replace_callback(self::STRING_OR_COMMENT, function (array $found): string {
            if ($found[0][0] !== "'" && $found[0][0] !== '"') {
                return ' ';
            }
            $this->strings[] = $found[0];
            return "'" . (count($this->strings) - 1) . "'";
        }, $sql);
        if ($masked === null) {
            throw new \RuntimeException('a statement is too long to read');
        }
        if ($renames && str_contains($masked, '`')) {
            $masked = (string) preg_replace(array_keys($renames), $renames, $masked);
        }
        $this->masked = trim((string) preg_replace('/\s{2,}|[^\S ]/', ' ', str_replace('`', '', $masked)), ' ;');
    }

    /** A piece of the masked text as SQL again. */
    public function unmask(string $piece): string
    {
        $restore = fn(array $found): string => $this->strings[(int) $found[1]];
        return (string) preg_replace_callback("/'(\\d+)'/", $restore, $piece);
    }

    /**
     * @param string[] $literals
     * @return string[] What each LITERAL stands for.
     */
    public function values(array $literals): array
    {
        foreach ($literals as $at => $literal) {
            if ($literal[0] === "'") {
                $literals[$at] = \stripslashes(\substr($this->strings[(int) \substr($literal, 1)], 1, -1));
            }
        }
        return $literals;
    }
}
