<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * Names that say that a value is a count of visits, or the time when its row was last touched. Code that takes a
 * whole row, or all of a post's fields, gets these with the rest. Only code that names one is taken to show it.
 */
final class Bookkeeping
{
    private const VISITS = '/(?:^|[_-])(?:post|page)?(?:views?|visits?|hits|impressions)(?:[_-]?count)?(?:[_-]|$)/i';
    private const TOUCHED = '/(?:^|_)(?:(?:updated|modified)_(?:at|on|gmt)'
        . '|(?:last|date)_?(?:updated|modified|seen))$/i';

    public static function isField(string $key): bool
    {
        return (bool) preg_match(self::VISITS, $key);
    }

    public static function isColumn(string $column): bool
    {
        return self::isField($column) || preg_match(self::TOUCHED, $column);
    }
}
