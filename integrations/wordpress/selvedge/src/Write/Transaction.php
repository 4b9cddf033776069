<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Sql\Text;

/**
 * Follows whether the site's code has a transaction open. The first plain SELECT in one fixes what all later ones
 * see. So one of ours, sent before the code has won its lock, would have that code decide by old rows. One that locks
 * is no better, since it may lose a deadlock in the code's place.
 */
final class Transaction
{
    private const STATEMENT = '~' . Text::BEFORE_VERB . '(?:(?<begin>(?:START|SET)\s+TRANSACTION|BEGIN)\b'
        . '|(?:COMMIT|ROLLBACK)\b(?!.*\b(?:TO|AND\s+CHAIN)\b)'
        . '|SET\s.*?\bautocommit\s*:?=\W*(?<autocommit>\w+))~is';

    private bool $hasBegun = false;
    private bool $commitsEachStatement = true;

    /**
     * Called before each statement that is no SELECT. A transaction counts as open until its COMMIT, from just before
     * its BEGIN. SET TRANSACTION counts as that, since it applies to whatever is sent next.
     */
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
