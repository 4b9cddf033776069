<?php

declare(strict_types=1);

namespace Selvedge\Write;

/**
 * Runs a function after every shutdown function and every other destructor, in which plugins still write. PHP then
 * destroys objects in the order of their making, so the one that it comes to last is made by a destructor.
 */
final class AtExit
{
    /** @var self[] */
    private static array $kept = [];

    /** @var callable(): mixed */
    private $onDestruct;

    /** After a fatal error PHP calls no destructor, and so `$work` is not run. */
    public static function run(callable $work): void
    {
        self::keep(static fn() => self::keep($work));
    }

    public function __destruct()
    {
        ($this->onDestruct)();
    }

    private static function keep(callable $onDestruct): void
    {
        $object = new self();
        $object->onDestruct = $onDestruct;
        self::$kept[] = $object;
    }
}
