<?php

declare(strict_types=1);

namespace Selvedge\Write;

/**
 * Follows whether the site's code has a transaction open. The first plain SELECT in one fixes what all later ones
 * see. So one of ours, sent before the code has won its lock, would have that code decide by old rows.
 */
final class Transaction
{
    private const STATEMENT = '~^(?:\s+|/\*.*?\*/)*+(?:(?<begin>START\s+TRANSACTION|BEGIN)\b'
        . '|(?:COMMIT|ROLLBACK)\b(?!.*\b(?:TO|AND\s+CHAIN)\b)'
        . '|SET\s[\s\w@.]*?autocommit\s*=\s*(?<autocommit>\w+))~is';

    private bool $hasBegun = false;
    private bool $commitsEachStatement = true;

    /** Called before each statement that is no SELECT. It is open from just before its BEGIN until its COMMIT. */
    public function follow(string $sql): void
    {
        if (!preg_match(self::STATEMENT, $sql, $parts)) {
            return;
        }
        if (isset($parts['autocommit'])) {
            $this->commitsEachStatement = (bool) preg_match('/^(1|ON|TRUE)$/i', $parts['autocommit']);
        } else {
            $this->hasBegun = !empty($parts['begin']);
        }
    }

    public function isOpen(): bool
    {
        return $this->hasBegun || !$this->commitsEachStatement;
    }
}
